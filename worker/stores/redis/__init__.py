"""Redis: one node, the master behind the sentinels, and the platform's keys."""
