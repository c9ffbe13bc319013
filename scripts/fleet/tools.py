"""Runs kubectl, helm and helmfile."""

import os
import subprocess
from pathlib import Path

HELMFILE = Path(__file__).resolve().parents[2] / "deploy/helmfile.yaml.gotmpl"


class Failure(Exception):
    """Something that the operator can put right. Its text is the whole message."""


def output_of(*argv: str, stdin: str = "") -> str:
    """A program's standard output. If it fails, its standard error is the message."""
    try:
        result = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    except FileNotFoundError:
        raise Failure(f"{argv[0]} is not on the PATH: install it") from None
    if result.returncode:
        raise Failure(result.stderr.strip() or f"{argv[0]} exited with {result.returncode}")
    return result.stdout


def helmfile(*arguments: str) -> str:
    # Helmfile would look for a relative path beside its own file.
    listing = os.environ.get("REGISTRIES")
    if listing and not Path(listing).is_absolute():
        raise Failure(f"REGISTRIES must be an absolute path, such as {Path(listing).resolve()}")
    return output_of("helmfile", "--quiet", "--file", str(HELMFILE), *arguments)
