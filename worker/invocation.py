"""What every command is given, besides its own arguments."""

from dataclasses import dataclass, field
from pathlib import Path

from worker.timeouts import Timeouts


@dataclass(frozen=True)
class Invocation:
    """How this process was started."""

    config: Path | None
    timeouts: Timeouts = field(default_factory=Timeouts)
