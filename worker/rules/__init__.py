"""What may be deleted, and why. No I/O, and no import from the rest of the worker."""
