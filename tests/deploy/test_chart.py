import json
import subprocess
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from testbed.deployment import eventually
from testbed.servers import ceph, redis
from tests.deploy.pod import Pod
from tests.helpers import ROOT, allow, assert_clean, forest, reaches, report

CHART, REGISTRIES = ROOT / "deploy/chart", ROOT / "deploy/registries"
LEAST = {"image": {"repository": "example/worker"}, "engine": {"secret": "engine"}}
NOT_BUILT_IN = {"KafkaUser", "ServiceMonitor", "PrometheusRule"}


def helm(*arguments, values=None):
    argv = ["helm", *arguments, "--values", "-"]
    return subprocess.run(argv, input=json.dumps(values or {}), capture_output=True, text=True)


def render(values, *flags, kubernetes="1.33"):
    result = helm(
        "template",
        "bpm-cleanup",
        CHART,
        "-n",
        "labs",
        "--kube-version",
        kubernetes,
        *flags,
        values=values,
    )
    assert result.returncode == 0, result.stderr
    return {
        (doc["kind"], doc["metadata"]["name"]): doc
        for doc in yaml.safe_load_all(result.stdout)
        if doc
    }


def patch_in(manifests):
    return yaml.safe_load(manifests["ConfigMap", "bpm-cleanup-sidecar"]["data"]["patch.yaml"])


@pytest.mark.parametrize("kubernetes", ["1.28", "1.37"])
@pytest.mark.parametrize("mode", ["pod", "sidecar"])
def test_lint_and_schemas(mode, kubernetes):
    values = LEAST | {"mode": mode, "podAnnotations": {"a": "b"}}
    values["image"] = {"repository": "example/worker", "pullSecrets": ["pull"]}
    lint = helm("lint", "--strict", CHART, values=values)
    assert lint.returncode == 0, lint.stdout
    manifests = list(render(values, kubernetes=kubernetes).values())
    assert {manifest["kind"] for manifest in manifests} > NOT_BUILT_IN
    if mode == "sidecar":
        patch = patch_in(render(values))
        patch["spec"]["selector"] = {}
        manifests.append(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "bpms"}, **patch}
        )
    for manifest in manifests:
        if manifest["kind"] not in NOT_BUILT_IN:
            kubernetes_validate.validate(manifest, kubernetes, strict=True)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"engine": {}}, "set engine.secret"),
        ({"image": {}}, "repository"),
        ({"replica": 1}, "replica"),
        ({"settings": {"redis": {"password": "a"}}}, "password"),
        ({"settings": {"sweep": {"schedule": False}}}, "schedule"),
    ],
)
def test_wrong_values_are_named(values, cause):
    result = helm("template", CHART, values=LEAST | values)
    assert result.returncode == 1
    assert cause in result.stderr


def test_the_engine_can_be_turned_off():
    assert "engine" not in json.dumps(
        render(LEAST | {"engine": {"enabled": False}})["Deployment", "bpm-cleanup"]
    )


def test_only_settings_that_need_a_restart_roll_the_pods():
    def pod(settings):
        return render(LEAST | {"settings": settings})["Deployment", "bpm-cleanup"]["spec"][
            "template"
        ]

    assert pod({}) == pod({"sweep": {"schedule": "0 3 * * *"}}) != pod({"cleanup": {"delay": "1m"}})


def test_registries_that_share_values_do_not_collide():
    seen = []
    for name in ("labs", "schools"):
        files = ("-f", REGISTRIES / "shared.yaml", "-f", REGISTRIES / f"{name}.yaml")
        for (kind, object_name), manifest in render({}, *files, "-n", name).items():
            seen.append((manifest["metadata"].get("namespace", name), kind, object_name))
            if kind == "PrometheusRule":
                rules = manifest["spec"]["groups"][0]["rules"]
                assert all(
                    f'namespace="{name}"' in rule["expr"] and "demo" not in str(rule)
                    for rule in rules
                )
    assert len(seen) == len(set(seen))
    assert [name for *_, name in seen].count("bpm-cleanup-dashboard") == 1


def test_the_sidecar_has_nothing_that_could_block_its_host():
    manifests = render(LEAST | {"mode": "sidecar"})
    spec = patch_in(manifests)["spec"]["template"]["spec"]
    assert set(spec) == {"containers", "volumes"}
    (container,), (volume,) = spec["containers"], spec["volumes"]
    assert [name for name in container if name.endswith("Probe") or name == "lifecycle"] == []
    sources = volume["projected"]["sources"] + [
        env["valueFrom"] for env in container["env"] if "valueFrom" in env
    ]
    assert all(reference["optional"] for source in sources for reference in source.values())
    assert "bpms" not in str(
        [manifest for (kind, _), manifest in manifests.items() if kind == "NetworkPolicy"]
    )


@pytest.fixture
def install(deployment, registry, launcher, tmp_path):
    """Renders the chart for a registry with every connection secured, and grants its KafkaUser's ACLs."""
    servers, group = (
        deployment.servers,
        redis.SentinelGroup(launcher, 1, tls=deployment.servers.authority),
    )
    deployment.use_sentinels(group)
    user, gateway = servers.authority.issue(deployment.name), urlsplit(servers.ceph.tls_endpoint)
    ca = {"ca.crt": servers.authority.ca.read_text()}
    secrets = {
        "kafka-cluster-cluster-ca-cert": ca,
        "private-ca": ca,
        "bpm-cleanup": {"user.crt": user.cert.read_text(), "user.key": user.key.read_text()},
        "bpm-cleanup-redis": {"username": redis.USER, "password": redis.PASSWORD},
        "sentinel": {"username": redis.SENTINEL_USER, "password": redis.SENTINEL_PASSWORD},
        "lowcode-file-storage": {
            "AWS_ACCESS_KEY_ID": ceph.OWNER_KEY,
            "AWS_SECRET_ACCESS_KEY": ceph.SECRET_KEY,
        },
        "engine": {"dsn": registry.camunda.reader_dsn},
    }
    claim = {
        "BUCKET_NAME": deployment.name,
        "BUCKET_HOST": gateway.hostname,
        "BUCKET_PORT": str(gateway.port),
    }
    kafka = {
        name[6:]: value for name, value in deployment.settings.items() if name.startswith("kafka.")
    }
    values = LEAST | {
        "redis": {"sentinelSecret": "sentinel", "caSecret": "private-ca"},
        "ceph": {"scheme": "https", "caSecret": "private-ca"},
        "settings": {
            "kafka": kafka | {"bootstrap-servers": servers.kafka.tls_address},
            "redis": {"sentinel": {"nodes": group.sentinels[0].address}},
            "sweep": {"grace": 0, "schedule": "off"},
        },
    }

    async def install(mode):
        manifests = render(values | {"mode": mode})
        for acl in manifests["KafkaUser", "bpm-cleanup"]["spec"]["authorization"]["acls"]:
            resource = acl["resource"]
            await allow(
                registry.history,
                deployment.name,
                resource["type"],
                resource["name"],
                acl["operation"],
            )
        config_maps = {
            "lowcode-file-storage": claim,
            "bpm-cleanup": manifests["ConfigMap", "bpm-cleanup"]["data"],
        }

        def pod(workload, name, without=""):
            present = {secret: data for secret, data in secrets.items() if secret != without}
            return Pod(workload["spec"]["template"]["spec"], config_maps, present, tmp_path / name)

        return manifests, pod

    return install


async def test_the_rendered_pod_cleans(deployment, registry, rng, install):
    manifests, make_pod = await install("pod")
    pod, ending = make_pod(manifests["Deployment", "bpm-cleanup"], "pod"), forest(rng, 10)
    await registry.start(ending + forest(rng, 10))
    await registry.history.send(b"unreadable")
    worker = pod.start(deployment)
    await eventually(worker.ready)
    for probe in ("livenessProbe", "readinessProbe"):
        assert (await worker.get(pod.container[probe]["httpGet"]["path"]))[0] == 200
    await deployment.caught_up()
    await registry.end(ending)
    await assert_clean(deployment, start_data=True, dead_letters=1)
    assert report(pod.execute("doctor", "--json"))["ok"]
    assert report(pod.execute("dlq", "dismiss", "--yes", "--json"))["dismissed"] == 1


async def test_the_rendered_sidecar_cleans_and_its_cron_job_sweeps(
    deployment, registry, rng, install
):
    manifests, make_pod = await install("sidecar")
    ending = forest(rng, 10)
    await registry.start(ending + forest(rng, 10))
    await registry.end(ending)
    unchecked = make_pod(patch_in(manifests), "unchecked", without="engine").start(deployment)
    await reaches(unchecked, "fatal_error")
    assert "engine.dsn" in await unchecked.obstacles()
    await unchecked.stop()

    make_pod(patch_in(manifests), "sidecar").start(deployment)
    await assert_clean(deployment)
    report(
        make_pod(manifests["CronJob", "bpm-cleanup-sweep"]["spec"]["jobTemplate"], "job").execute()
    )
    await assert_clean(deployment, start_data=True)
