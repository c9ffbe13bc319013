"""Redis, Ceph and the engine's database. Each turns its library's errors into `Outage`."""
