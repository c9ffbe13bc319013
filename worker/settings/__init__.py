"""The settings: `model` says what they are, `sources` where they come from."""

from worker.settings.model import Settings
from worker.settings.sources import load

__all__ = ["Settings", "load"]
