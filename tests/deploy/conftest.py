import pytest

from testbed.servers import launching
from tests.deploy.cluster import PlatformCluster


@pytest.fixture(scope="session")
def cluster():
    """Tests that use it are in the xdist group `cluster`, so that it starts once."""
    with launching() as launcher:
        yield PlatformCluster(launcher)
