"""The answers that `decide` can give."""

from enum import StrEnum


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
