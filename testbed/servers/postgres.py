"""PostgreSQL, for the engine's own schema."""

import os
import shutil
from pathlib import Path

from testbed.servers.launcher import HOST, Command, Daemon, Launcher

IMAGE = "postgres:15"


class Postgres:
    def __init__(self, launcher: Launcher, *, standby_of: "Postgres | None" = None) -> None:
        self.port = launcher.port()
        self.dsn = f"postgresql://postgres@{HOST}:{self.port}"
        folder = launcher.subfolder(f"postgres-{self.port}")
        log = folder / "log"
        log.touch()
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if user:
            shutil.chown(folder, user)
            shutil.chown(log, user)
        # Debian keeps the server programs off the PATH.
        installed = (
            [] if launcher.in_containers else sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        )

        def command(program: str, options: str) -> Command:
            path = installed[-1] / program if installed else program
            return Command(IMAGE, [path, "-D", folder / "data", *options.split()], log, user)

        if standby_of:
            launcher.run(
                command("pg_basebackup", f"-R --no-sync --checkpoint=fast -d {standby_of.dsn}")
            )
        else:
            launcher.run(
                command("initdb", "-U postgres --auth=trust --no-sync -E UTF8 --no-locale")
            )
        options = f"-h {HOST} -p {self.port} -k {folder} -F -c dynamic_shared_memory_type=mmap"
        probe = Command(IMAGE, [command("pg_isready", "").argv[0], "-d", self.dsn], log, user)
        self.daemon = Daemon(
            launcher, command("postgres", options), lambda: not launcher.spawn(probe).wait()
        )
