"""The ways work can fail. Messages are safe to log: they never hold a stored value or a secret."""


class Problem(Exception):
    """A failure whose message names the cause for an operator."""

    exit_code = 1


class BadUsage(Problem):
    """Wrong settings, arguments or input files. Raised before anything is touched."""

    exit_code = 2


class Refusal(Problem):
    """Going on could delete live data."""


class Outage(Problem):
    """A server is down, slow, full, failing over or refusing us. The work is sound and can be retried."""

    def __init__(self, store: str, cause: str) -> None:
        super().__init__(f"{store}: {cause}")
        self.store, self.cause = store, cause


def describe(error: BaseException) -> str:
    name, text = type(error).__name__, " ".join(str(error).split())
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return text if name in text else f"{name}: {text}".removesuffix(": ")


def first_leaf(error: BaseException) -> BaseException:
    """The error that broke a task group, however deeply the groups nest."""
    return first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
