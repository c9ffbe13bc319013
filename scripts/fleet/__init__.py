"""`deploy/fleet`. It runs on an operator's machine, so it uses only the standard library."""
