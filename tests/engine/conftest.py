import pytest

from testbed.engine.bpms import Bpms
from testbed.engine.jvm import Jvm


@pytest.fixture(scope="session")
def jvm(servers):
    return Jvm(servers.launcher)


@pytest.fixture
async def bpms(jvm, registry):
    new = Bpms(jvm, registry)
    await new.connect()
    return new
