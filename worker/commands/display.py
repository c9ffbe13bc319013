"""Shows a long job on the terminal."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from worker.terminal import Terminal


class Display:
    """Progress bars, which give way to a countdown during a wait."""

    def __init__(self, terminal: Terminal, bars: ExitStack) -> None:
        self._terminal = terminal
        self._bars = bars
        self._advance: Callable[[str, int], None] | None = None

    def report_progress(self, step: str, names: int) -> None:
        if self._advance is None:
            self._advance = self._bars.enter_context(self._terminal.progress())
        self._advance(step, names)

    async def wait(self, seconds: float, why: str) -> None:
        self._bars.close()
        self._advance = None
        await self._terminal.wait(seconds, why)


@contextmanager
def displayed(terminal: Terminal) -> Iterator[Display]:
    with ExitStack() as bars:
        yield Display(terminal, bars)


def timestamp(moment: float | None) -> str | None:
    """In UTC, as ISO 8601 writes it."""
    return None if moment is None else f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"
