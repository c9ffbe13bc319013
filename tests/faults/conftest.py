import pytest

from testbed.servers.redis import data_node


@pytest.fixture
def daemons(deployment, launcher):
    """Each server's process, by store. Whatever a test does to them is undone."""
    servers, redis = deployment.servers, data_node(launcher, "appendonly yes")
    deployment.use_redis(redis)
    deployment.use_engine()
    stores = {
        "kafka": servers.kafka,
        "redis": redis,
        "ceph": servers.ceph,
        "engine": servers.postgres,
    }
    yield {name: server.daemon for name, server in stores.items()}
    for server in stores.values():
        server.daemon.recover()
