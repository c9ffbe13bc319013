"""Writes the log from a thread, so that a reader that stalls cannot stall the worker."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable

_MOST_BYTES_WAITING = 32 * 2**20
_GATHER_FOR = 0.005
"""Seconds. One write for many lines costs far less than one for each."""


class BackgroundOutput:
    """A stream whose `write` never waits. Lines that do not fit its buffer are dropped."""

    def __init__(self, descriptor: int, capacity: int = _MOST_BYTES_WAITING) -> None:
        self.report_dropped: Callable[[int], object] = lambda lines: None
        """Told how many lines were dropped, once output moves again."""
        self._descriptor = descriptor
        self._capacity = capacity
        self._lock = threading.Lock()
        self._lines: list[str] = []
        self._size = 0
        self._dropped = 0
        self._closing = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, name="log", daemon=True)
        self._thread.start()

    def write(self, line: str) -> None:
        with self._lock:
            if self._size >= self._capacity:
                self._dropped += 1
                return
            self._lines.append(line)
            self._size += len(line)
            if len(self._lines) == 1:
                self._wake.set()

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def close(self, timeout: float) -> None:
        """Wait at most `timeout` seconds for the remaining lines to be written."""
        self._closing = True
        self._wake.set()
        self._thread.join(timeout)

    def _keep_writing(self) -> None:
        while self._lines or not self._closing:
            self._wake.wait()
            time.sleep(_GATHER_FOR)
            with self._lock:
                self._wake.clear()
                text = "".join(self._lines)
                self._lines = []
            unwritten = self._write_out(text.encode(errors="backslashreplace"))
            with self._lock:
                self._size -= len(text)
                self._dropped += unwritten
                dropped = 0 if unwritten else self._dropped
                self._dropped -= dropped
            if dropped:
                self.report_dropped(dropped)

    def _write_out(self, data: bytes) -> int:
        """Returns how many lines could not be written."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # the parent process made the pipe non-blocking
                select.select([], [self._descriptor], [])
            except BrokenPipeError:  # as after `| head`: nobody will ever read a receipt
                os.kill(os.getpid(), signal.SIGTERM)
                break
            except OSError:  # a full disk
                break
        return bytes(rest).count(b"\n")
