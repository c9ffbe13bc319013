import json
import re
import subprocess

import aiohttp
import pytest
import yaml

from testbed.deployment import eventually
from testbed.servers.launcher import HOST, Command, Daemon, listening
from testbed.traffic import Traffic
from tests.helpers import ROOT, reaches
from worker.telemetry.metrics import Metrics

FILES = ROOT / "deploy/chart/files"
RULES = {
    rule["alert"]: rule
    for rule in yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
}

# Five hours, a sample a minute, in promtool's notation.
HEALTHY = {
    "fatal_error": "0x300",
    "delay_seconds": "0x300",
    "oldest_in_flight_seconds": "20x300",
    "in_flight_records": "200x300",
    'lag_records{partition="0"}': "300x300",
    "open_transaction_records": "0x300",
    'records_total{outcome="cleaned"}': "0+600x300",
    'erasure_seconds_bucket{le="30"}': "0+600x300",
    'erasure_seconds_bucket{le="3600"}': "0+600x300",
    'erasure_seconds_bucket{le="+Inf"}': "0+600x300",
    'store_up{store="redis"}': "1x300",
    'dead_letters_total{reason="invalid_id"}': "3x300",
    "dead_letter_expiry_timestamp_seconds": "0x300",
    "sweep_last_due_timestamp_seconds": "0+60x300",
    "sweep_last_success_timestamp_seconds": "0+60x300",
    "sweep_next_timestamp_seconds": "3600+60x300",
    'sweeps_total{outcome="refused"}': "0x300",
    "expired_offsets_total": "5x300",
    "permanent_objects_total": "0x300",
    'empty_ends_total{store="redis"}': "0+60x300",
    'empty_ends_total{store="ceph"}': "0+420x300",
}
IDLE = {
    name: "0x300"
    for name in HEALTHY
    if name.startswith(("records", "erasure", "in_", "lag", "empty"))
}
SLOW = {'erasure_seconds_bucket{le="30"}': "0x300", "oldest_in_flight_seconds": "1800x300"}
CRON_JOB = 'kube_cronjob_status_last_{}_time{{cronjob="bpm-cleanup-sweep"}}'.format
SCENARIOS = {
    "healthy": ({}, {}),
    "idle": (IDLE, {}),
    "a long delay": (SLOW | {"delay_seconds": "1800x300"}, {}),
    "gone": ({"fatal_error": "0x200"}, {"Absent": {}}),
    "a sidecar's fatal error": ({"fatal_error": "1x300"}, {"Absent": {}}),
    "slow and stuck": (SLOW, {"Stalled": {}, "ErasureSlow": {}}),
    "unread lag": (IDLE | {'lag_records{partition="0"}': "9x300"}, {"Stalled": {}}),
    "an open transaction": (IDLE | {"open_transaction_records": "9x300"}, {"Stalled": {}}),
    "a blip": ({'store_up{store="redis"}': "1x297 0 0 0"}, {}),
    "an outage": ({'store_up{store="redis"}': "1x280 0x20"}, {"StoreDown": {"store": "redis"}}),
    "a new dead letter": (
        {'dead_letters_total{reason="invalid_id"}': "3x280 4x20"},
        {"NewDeadLetters": {"reason": "invalid_id"}},
    ),
    "a dead letter before the first scrape": (
        {'dead_letters_total{reason="invalid_id"}': "_x280 1x20"},
        {"NewDeadLetters": {"reason": "invalid_id"}},
    ),
    "a young dead letter": ({"dead_letter_expiry_timestamp_seconds": "2000000x300"}, {}),
    "an old dead letter": (
        {"dead_letter_expiry_timestamp_seconds": "90000x300"},
        {"DeadLettersExpiring": {}},
    ),
    "a restart since the last sweep": (
        {"sweep_last_success_timestamp_seconds": "0+60x250 0x50"},
        {},
    ),
    "no sweep succeeds": (
        {"sweep_last_success_timestamp_seconds": "600x300"},
        {"SweepOverdue": {}},
    ),
    "a cron job succeeds": (
        {CRON_JOB("schedule"): "0+60x300", CRON_JOB("successful"): "0+60x300"},
        {},
    ),
    "a cron job never succeeds": ({CRON_JOB("schedule"): "0+60x300"}, {"SweepOverdue": {}}),
    "a refusal": (
        {'sweeps_total{outcome="refused"}': "0x280 1x20"},
        {"SweepRefused": {"outcome": "refused"}},
    ),
    "expiry": ({"expired_offsets_total": "5x280 9x20"}, {"EventsExpired": {}}),
    "expiry before the first scrape": (
        {"expired_offsets_total": "_x280 9x20"},
        {"EventsExpired": {}},
    ),
    "legal evidence": ({"permanent_objects_total": "1x300"}, {"PermanentBucket": {}}),
    "the wrong Redis": (
        {'empty_ends_total{store="redis"}': "0+600x300"},
        {"EndsFindNothing": {"store": "redis"}},
    ),
    "the wrong bucket": (
        {'empty_ends_total{store="ceph"}': "0+600x300"},
        {"EndsFindNothing": {"store": "ceph"}},
    ),
}


def series(name):
    metric, _, labels = name.rstrip("}").partition("{")
    return f'{"" if metric.startswith("kube") else "bpm_cleanup_"}{metric}{{namespace="demo",{labels}}}'


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_exactly_these_alerts_fire(scenario, tmp_path):
    changes, firing = SCENARIOS[scenario]

    def expected(rule):
        labels = firing.get(rule["alert"].removeprefix("BpmCleanup"))
        alert = {
            "exp_labels": rule["labels"] | (labels or {}),
            "exp_annotations": rule["annotations"],
        }
        return [] if labels is None else [alert]

    test = {
        "interval": "1m",
        "input_series": [
            {"series": series(name), "values": row} for name, row in (HEALTHY | changes).items()
        ],
        "alert_rule_test": [
            {"eval_time": "5h", "alertname": name, "exp_alerts": expected(rule)}
            for name, rule in RULES.items()
        ],
    }
    file = tmp_path / "test.yaml"
    file.write_text(json.dumps({"rule_files": [str(FILES / "alerts.yaml")], "tests": [test]}))
    result = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_seen_firing_uses_real_metrics_and_has_a_runbook_section():
    assert {f"BpmCleanup{name}" for _, firing in SCENARIOS.values() for name in firing} == set(
        RULES
    )
    families = {family.name for family in Metrics().registry.collect()}
    headings = re.findall("^#+ (.*)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    links = {f"docs/runbook.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    for rule in RULES.values():
        assert {
            re.sub("_(total|bucket)$", "", name)
            for name in re.findall(r"bpm_cleanup_\w+", rule["expr"])
        } <= families
        assert rule["annotations"]["runbook_url"] in links


async def test_every_dashboard_query_returns_data(deployment, registry, launcher):
    deployment.use_engine()
    traffic = Traffic(registry, seed=1, lost_ends=0.2)
    await traffic.step(30, keep_running=20)
    worker = await deployment.run(settings={"sweep.grace": "3s", "sweep.schedule": "* * * * * ?"})
    folder, port = launcher.subfolder("prometheus"), launcher.port()
    config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
    config |= {"global": {"scrape_interval": "1s"}, "rule_files": [str(FILES / "alerts.yaml")]}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"{HOST}:{worker.port}"]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    argv = [
        "prometheus",
        f"--web.listen-address={HOST}:{port}",
        f"--config.file={folder}/prometheus.yml",
    ]
    argv.append(f"--storage.tsdb.path={folder}/data")
    Daemon(
        launcher, Command("prom/prometheus:v3.14.0", argv, folder / "log"), lambda: listening(port)
    )
    await reaches(worker, "sweeps_total", outcome="ok")

    dashboard = json.loads((FILES / "dashboard.json").read_text())
    unanswered = {
        target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())
    }
    unanswered.add(
        re.fullmatch(
            r"label_values\((\w+), namespace\)", dashboard["templating"]["list"][1]["query"]
        )[1]
    )

    async def all_answered():
        await traffic.step(3, keep_running=20)
        for expression in list(unanswered):
            query = {
                "query": expression.replace("$registry", "demo").replace("$__rate_interval", "1m")
            }
            async with aiohttp.request(
                "GET", f"http://{HOST}:{port}/api/v1/query", params=query
            ) as reply:
                assert reply.status != 400, await reply.text()
                results = (await reply.json())["data"]["result"] if reply.ok else []
            if any(result["value"][1] != "NaN" for result in results):
                unanswered.remove(expression)
        return not unanswered

    await eventually(all_answered)
    assert unanswered == set()
