import json
from pathlib import Path

from aiokafka.protocol.admin import CreateAclsRequest

from testbed.deployment import eventually
from testbed.trees import PERSONAL, grow, plain
from worker.timeouts import Timeouts

ROOT = Path(__file__).parents[1]
# Polls and back-offs are short. Deadlines keep their defaults, which a busy machine can meet.
QUICK = Timeouts(
    first_backoff=0.05,
    longest_backoff=0.4,
    command_retry=2,
    sidecar_retry=0.5,
    probe_interval=0.5,
    dead_letter_count_interval=1,
    kafka_commit_interval=0.05,
    kafka_measure_interval=0.5,
    journal_poll=0.2,
    waiting_poll=0.3,
    unfinished_retry=3,
)
SECRETS = (
    PERSONAL,
    "redis-secret",
    "ceph-secret",
    "engine-secret",
    "sentinel-secret",
    "sasl-secret",
)
_RESOURCES = {"topic": 2, "group": 3}
_OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Delete": 6, "Describe": 8}


def assert_discreet(text):
    assert [secret for secret in SECRETS if secret in text] == []
    assert "Traceback" not in text


def report(result, exit_code=0):
    """The JSON that a command printed."""
    assert result.returncode == exit_code, result.stderr
    assert_discreet(result.stdout + result.stderr)
    return json.loads(result.stdout)


def forest(rng, trees):
    return [instance for _ in range(trees) for instance in grow(rng)]


async def start_plain(registry, rng, count=1, **options):
    instances = [plain(rng, **options) for _ in range(count)]
    await registry.start(instances)
    return instances


async def assert_clean(deployment, *, start_data=False, dead_letters=0):
    """Once every offset is committed, all that is dead is gone and all that is live is there."""
    await deployment.caught_up()
    audit = await deployment.registry.audit(start_data=start_data)
    assert audit.clean, audit
    assert len(await deployment.dead_letters()) == dead_letters


async def held_back(deployment, worker, cause):
    """Wait until the worker names the cause, and check that it neither commits nor gives up."""

    async def named():
        return cause in await worker.obstacles()

    await eventually(named)
    assert await deployment.registry.history.lag(deployment.group) > 0
    assert await deployment.dead_letters() == []
    assert (await worker.get("/healthz"))[0] == 200


async def reaches(worker, metric, least=1, **labels):
    async def reached():
        return await worker.metric(metric, **labels) >= least

    await eventually(reached)


async def allow(history, user, resource, name, *operations):
    async with history.admin() as admin:
        for operation in operations:
            literal, permitted = 3, 3
            request = CreateAclsRequest(
                _RESOURCES[resource],
                name,
                literal,
                f"User:{user}",
                "*",
                _OPERATIONS[operation],
                permitted,
            )
            assert (await admin._send_request(request)).creation_responses[0][0] == 0


def mutual_tls(deployment, user):
    authority = deployment.servers.authority
    identity = authority.issue(user)
    return {
        "kafka.bootstrap-servers": deployment.servers.kafka.tls_address,
        "kafka.tls.ca-file": str(authority.ca),
        "kafka.tls.cert-file": str(identity.cert),
        "kafka.tls.key-file": str(identity.key),
    }
