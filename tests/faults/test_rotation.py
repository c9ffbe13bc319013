"""Passwords and keys change in mounted files, and the worker is not restarted."""

from testbed.deployment import eventually
from testbed.servers import ceph, kafka, redis
from tests.helpers import assert_clean, start_plain


async def test_rotated_secrets_are_picked_up(
    deployment, registry, rng, launcher, monkeypatch, tmp_path
):
    group = redis.SentinelGroup(launcher, 1)
    deployment.use_sentinels(group)
    deployment.settings |= {
        "kafka.bootstrap-servers": deployment.servers.kafka.sasl_address,
        "kafka.tls.ca-file": str(deployment.servers.authority.ca),
        "kafka.sasl.mechanism": "SCRAM-SHA-512",
        "kafka.sasl.username": kafka.SASL_USER,
    }
    monkeypatch.setenv("BPM_CLEANUP_SECRETS_DIR", str(tmp_path))

    def mount(name, secret):
        (tmp_path / f"BPM_CLEANUP_{name}").write_text(secret)

    async def refused_by(store):
        async def named():
            return store in await worker.obstacles()

        await eventually(named)

    # Ceph and Kafka serve other tests too, so here it is the worker that has outdated secrets.
    mount("CEPH__SECRET_KEY", "outdated-key")
    mount("KAFKA__SASL__PASSWORD", "outdated-password")
    first, second = await start_plain(registry, rng, 2)
    await registry.end([first])
    worker = deployment.launch()
    await refused_by("check ceph.secret-key")
    mount("CEPH__SECRET_KEY", ceph.SECRET_KEY)
    await refused_by("invalid credentials")
    mount("KAFKA__SASL__PASSWORD", kafka.SASL_PASSWORD)
    await assert_clean(deployment)

    for name, user, servers in [
        ("REDIS__PASSWORD", redis.USER, group.nodes),
        ("REDIS__SENTINEL__PASSWORD", redis.SENTINEL_USER, group.sentinels),
    ]:
        await eventually(worker.ready)
        for server in servers:
            server.admin.execute_command("ACL", "SETUSER", user, "resetpass", f">new-{user}")
            server.admin.execute_command("CLIENT", "KILL", "USER", user)
        await refused_by("authentication failed")
        mount(name, f"new-{user}")
    await registry.end([second])
    await assert_clean(deployment)
