"""The settings: `model` says what they are, `sources` reads them, `live` follows edits."""

from worker.settings.live import LiveSettings
from worker.settings.model import Settings
from worker.settings.sources import load

__all__ = ["LiveSettings", "Settings", "load"]
