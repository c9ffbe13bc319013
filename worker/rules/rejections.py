"""The reasons for which one record goes to the dead-letter topic."""


class Rejection(Exception):
    """One record cannot be handled. The message never quotes the record."""

    reason: str


class UnreadableRecord(Rejection):
    """It is neither a history record nor a request."""

    reason = "unreadable_record"


class UnknownState(Rejection):
    """Its state is none that this version knows."""

    reason = "unknown_state"


class InvalidId(Rejection):
    """Its instance id could reach other instances' names."""

    reason = "invalid_id"


class CleanupFailed(Rejection):
    """A store refused to delete some of its instance's data."""

    reason = "cleanup_failed"


class RequestRefused(Rejection):
    """It asks for something that this worker must not do."""

    reason = "request_refused"
