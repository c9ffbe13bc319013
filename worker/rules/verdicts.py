"""The answers that `decide` can give."""

from enum import StrEnum

import msgspec


class Action(StrEnum):
    """What happens to a name. One that waits is judged again when its reason ends."""

    DELETE = "delete"
    KEEP = "keep"
    WAIT = "wait"


class Wait(StrEnum):
    """Why an ended instance's data is still stored. The journal keeps these values."""

    UNFINISHED = "unfinished"
    RUNNING = "running"
    TREE_RUNNING = "tree_running"
    NO_EVIDENCE = "no_evidence"
    MENTION = "mention"
    PERIOD = "period"
    HOLD = "hold"
    PAUSED = "paused"
    REFUSED = "refused"
    LEFT_BY_PLAN = "left_by_plan"


EXPLANATIONS = {
    Wait.UNFINISHED: "its erasure is under way",
    Wait.RUNNING: "the engine still runs it",
    Wait.TREE_RUNNING: "an instance of its tree still runs",
    Wait.NO_EVIDENCE: "nothing shows that its instance, or that one's root, has ended",
    Wait.MENTION: "a running instance mentions it",
    Wait.PERIOD: "it is kept for a period",
    Wait.HOLD: "a legal hold covers it",
    Wait.PAUSED: "deletion is paused",
    Wait.REFUSED: "a store refused to delete it",
    Wait.LEFT_BY_PLAN: "the reviewed plan did not list it",
}


class Decision(msgspec.Struct, frozen=True, gc=False):
    """An action, and the reason for it in words."""

    action: Action
    why: str
    wait: Wait | None = None
    blocker: str = ""
    """The instance, UUID, hold or category of period that it waits for."""
    since: float | None = None
    """When its period began."""
    transient: bool = False
    """A refusal that is the store's trouble and not the name's, so it uses up no attempt."""


def waits(
    reason: Wait, blocker: str = "", *, why: str = "", since: float | None = None
) -> Decision:
    return Decision(Action.WAIT, why or EXPLANATIONS[reason], reason, blocker, since)


def refused(why: str, *, transient: bool = False) -> Decision:
    return Decision(Action.WAIT, why, Wait.REFUSED, transient=transient)
