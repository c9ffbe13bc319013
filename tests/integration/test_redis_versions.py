"""The platform's Redis. TESTBED_VERSIONS=platform runs every other test on it too."""

import asyncio

from testbed.servers.redis import SentinelGroup
from tests.helpers import assert_clean, forest, report


async def test_redis_6_2_behind_sentinels(deployment, registry, rng, launcher):
    launcher.platform_versions = True
    group = await asyncio.to_thread(SentinelGroup, launcher, 1)
    assert group.master().admin.info()["redis_version"].startswith("6.2.")
    deployment.use_sentinels(group)
    deployment.use_engine()
    announced = forest(rng, 10)
    lost = forest(rng, 2)
    await registry.start(announced + lost + forest(rng, 10))
    await deployment.run()
    await deployment.caught_up()
    await registry.end(announced)
    await registry.end(lost, announce=False)
    await deployment.caught_up()
    report(await deployment.cli("doctor", "--json"))
    report(await deployment.cli("sweep", "--yes", "--grace", "0", "--json"))
    await assert_clean(deployment, start_data=True)
