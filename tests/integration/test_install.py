"""The package as users install it: outside the checkout, with nothing of the tests around it."""

import subprocess
import sys

import pytest

from testbed.deployment import eventually
from tests.helpers import ROOT, assert_clean, start_plain


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_the_installed_command_runs(deployment, registry, rng, tmp_path, source):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "--constraints", ROOT / "requirements.txt", package)
    uv("pip", "check", "--python", venv)
    deployment.use_engine()  # the journal's SQL files must be in the package too
    await registry.end(await start_plain(registry, rng))
    await eventually(deployment.launch(command=[str(venv / "bin/bpm-cleanup")]).ready)
    await assert_clean(deployment)
