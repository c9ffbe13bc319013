"""`bpm-cleanup run`: the tasks of the long-running worker."""
