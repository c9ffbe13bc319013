"""Helmfile and `deploy/fleet`, on a real API server."""

import re
from pathlib import Path

import pytest
import yaml

from scripts.fleet import tables
from scripts.fleet.files import Files
from scripts.fleet.tools import Failure
from tests.deploy import kubelet
from tests.deploy.secured import SecuredRegistry
from tests.helpers import ROOT, report, start_plain

pytestmark = pytest.mark.xdist_group("cluster")


class Fleet:
    """An operator's commands, with `listing` as the list of registries."""

    def __init__(self, cluster, folder):
        self._cluster = cluster
        self._file = folder / "registries.yaml"
        self._environment = kubelet.install(folder) | {"REGISTRIES": str(self._file)}
        self.listing = yaml.safe_load((ROOT / "deploy/registries.yaml").read_text())

    def helmfile(self, *arguments):
        return self._run("helmfile", "--file", ROOT / "deploy/helmfile.yaml.gotmpl", *arguments)

    def sync(self, *flags):
        result = self.helmfile("sync", *flags)
        assert result.returncode == 0, result.stderr

    def command(self, *arguments):
        return self._run(ROOT / "deploy/fleet", *arguments)

    def _run(self, *argv):
        self._file.write_text(yaml.safe_dump(self.listing))
        return self._cluster.run(*argv, environment=self._environment)


@pytest.fixture
def fleet(cluster, tmp_path):
    return Fleet(cluster, tmp_path)


def test_a_fleet_of_three_goes_live_one_entry_at_a_time(cluster, fleet):
    registries = fleet.listing["registries"]
    for namespace in registries:
        cluster.add_registry(namespace)
    del registries["clinics"]
    fleet.sync()
    registries["labs"]["dryRun"] = False
    registries["clinics"] = None

    diff = fleet.command("diff")
    assert diff.returncode == 0, diff.stderr
    assert re.findall(r"^\w+: .*", diff.stdout, re.MULTILINE) == [
        "clinics: is installed as a dry run",
        "labs: GOES LIVE, and starts to delete",
        "schools: no change",
    ]
    assert re.search(r'^\+ +args: \["run"\]$', diff.stdout, re.MULTILINE)
    fleet.sync()
    assert {name: cluster.worker_container(name)["args"] for name in registries} == {
        "clinics": ["run", "--dry-run"],
        "labs": ["run"],
        "schools": ["run", "--dry-run"],
    }
    rules = cluster.get("openshift-monitoring", "prometheusrules")["items"]
    assert {rule["metadata"]["name"] for rule in rules} >= {f"bpm-cleanup-{n}" for n in registries}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shared": {"dryRun": False}}, "move dryRun"),
        ({"labs": {}}, "unknown block `labs`"),
        ({"registries": {"labs": {"dryrun": False}}}, "dryrun"),
    ],
)
def test_a_wrong_list_is_refused(fleet, change, cause):
    fleet.listing |= change
    result = fleet.helmfile("template")
    assert result.returncode == 1
    assert cause in result.stderr


async def test_commands_run_with_a_releases_settings_and_no_worker(
    cluster, fleet, deployment, registry, launcher, rng, tmp_path
):
    secured = SecuredRegistry(deployment, launcher)
    cluster.add_registry("sound", secured.config_maps, secured.secrets)
    del secured.secrets["engine"]
    cluster.add_registry("no-secret", secured.config_maps, secured.secrets)
    fleet.listing = {
        "shared": secured.values | {"replicas": 0},
        "registries": {"sound": None, "no-secret": None, "not-installed": None},
    }
    fleet.sync("--selector=namespace!=not-installed")
    await secured.grant(cluster.get("sound", "kafkauser/bpm-cleanup"))
    await start_plain(registry, rng, 2)
    ended = await start_plain(registry, rng, 3)
    await registry.end(ended)

    doctor = fleet.command("doctor")
    assert doctor.returncode == 1
    assert re.search("no-secret +fail .*secret engine has no dsn", doctor.stdout)
    assert re.search("not-installed +fail .*no release", doctor.stdout)
    assert re.search("sound +(ok|warn)", doctor.stdout)
    assert not re.search("sound +fail", doctor.stdout)

    plan = tmp_path / "plan.jsonl"
    result = fleet.command("exec", "sound", "sweep", f"--plan-out={plan}")
    assert result.returncode == 0, result.stderr
    assert ended[0].id in plan.read_text()
    report(fleet.command("exec", "sound", "sweep", "--apply", plan, "--yes", "--json"))
    audit = await registry.audit(start_data=True)
    assert audit.clean, audit

    totals = fleet.command("report", "sound")
    assert totals.returncode == 0, totals.stdout
    assert re.search(r"sound +3 +3 +0 +0\nTotal +3 +3 +0 +0\n", totals.stdout)
    assert cluster.get("sound", "pods")["items"] == []
    assert cluster.get("no-secret", "pods")["items"] == []


def test_only_file_options_name_files(tmp_path):
    arguments = ["report", "--from", "2027-01-01", f"--html={tmp_path}/a.html", "--csv", "-"]
    assert Files.named_in(arguments) == Files(
        ["report", "--from", "2027-01-01", "--html", "a.html", "--csv", "-"],
        inputs={},
        outputs={"a.html": tmp_path / "a.html"},
    )
    assert Files.named_in(["purge", "--from", "in/ids"]).inputs == {"ids": Path("in/ids")}
    with pytest.raises(Failure, match="folder does not exist"):
        Files.named_in(["sweep", "--plan-out", f"{tmp_path}/missing/plan"])


def test_the_report_says_what_its_total_lacks_and_prints_no_escape_sequence():
    definition = {"key": "a", "ended": 1200, "erased": 1000, "waiting": 150, "held": 50}
    answers = {"labs": {"definitions": [definition] * 2}, "schools": {"error": "down\n\x1b[2J"}}
    assert tables.render(tables.report_rows(answers)).splitlines() == [
        "Registry  Ended  Erased  Waiting  Held",
        "labs      2,400   2,000      300   100",
        "schools                                 failed: down \\x1b[2J",
        "Total     2,400   2,000      300   100  without the failed",
    ]
