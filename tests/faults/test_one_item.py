"""A store objects to one key or upload, and everything else is cleaned all the same."""

from aiohttp import web

from tests.helpers import start_plain
from worker.rules.names import FORMS


async def test_a_key_outside_the_acl_and_a_refused_abort(deployment, registry, rng, s3_proxy):
    deployment.use_engine()
    with_key, with_upload, *others = await start_plain(registry, rng, 5)
    key = f"reports:{with_key.id}:1"
    registry.redis.set(key, "")
    bucket = registry.bucket
    bucket.client.create_multipart_upload(Bucket=bucket.name, Key=f"process/{with_upload.id}/up")

    def refuse_aborts(request, _):
        if "uploadId" in request.query:
            return web.Response(status=400, text="<Error><Code>InvalidArgument</Code></Error>")
        return None

    s3_proxy.intercept = refuse_aborts
    await registry.end([with_key, with_upload, *others])
    await deployment.run(
        settings={"cleanup.key-patterns": "reports:{id}:*", "cleanup.attempts": "1"}
    )
    await deployment.caught_up()
    assert (await registry.audit()).left == []
    assert registry.redis.exists(key)
    letters = {letter.key.decode() for letter in await deployment.dead_letters()}
    assert letters == {with_key.id, with_upload.id}


async def test_an_id_set_of_the_wrong_type(deployment, registry, rng):
    await registry.end(await start_plain(registry, rng))
    registry.redis.set(FORMS, "not a set")
    worker = await deployment.run()
    await deployment.caught_up()
    assert worker.logs("store unavailable") == []
    registry.redis.delete(FORMS)
    assert (await registry.audit()).left == []
