"""HTTPS and encryption on the real Ceph, and wrong answers from a proxy before it."""

import itertools

import pytest
from aiohttp import web

from testbed.bucket import s3_client
from testbed.servers.certificates import Authority
from testbed.trees import Item
from tests.helpers import assert_clean, held_back, reaches, report, start_plain


def xml(text, status=200):
    return web.Response(status=status, text=text, content_type="application/xml")


def listing(truncated, marker=""):
    return xml(
        f"<R><IsTruncated>{truncated}</IsTruncated><NextKeyMarker>{marker}</NextKeyMarker></R>"
    )


def is_listing_of(instance, request):
    return instance.id in request.query.get("prefix", "")


async def test_https_and_objects_encrypted_with_a_customers_key(
    deployment, registry, rng, launcher
):
    ceph, ca = deployment.servers.ceph, str(deployment.servers.authority.ca)
    (instance,) = await start_plain(registry, rng)
    registry.items.append(
        encrypted := Item("file", f"process/{instance.id}/encrypted", instance.id)
    )
    s3_client(ceph.tls_endpoint, verify=ca).put_object(
        Bucket=registry.bucket.name,
        Key=encrypted.name,
        Body=b"text",
        SSECustomerAlgorithm="AES256",
        SSECustomerKey="k" * 32,
    )
    await registry.end([instance])
    deployment.settings |= {"ceph.http-endpoint": ceph.tls_endpoint, "ceph.tls.ca-file": ca}
    for settings, cause in [
        ({"ceph.tls.ca-file": None}, "certificate verify failed"),
        (
            {"ceph.tls.ca-file": str(Authority(launcher.subfolder("other")).ca)},
            "certificate verify failed",
        ),
        (
            {"ceph.http-endpoint": ceph.tls_endpoint.replace("127.0.0.1", "localhost")},
            "Hostname mismatch",
        ),
        ({"ceph.secret-key": "wrong"}, "check ceph.secret-key"),
        ({"ceph.access-key": "wrong"}, "check ceph.access-key"),
    ]:
        assert cause in str(report(await deployment.cli("doctor", "--json", settings=settings), 1))
    await deployment.run()
    await assert_clean(deployment)


@pytest.mark.parametrize("code", ["SlowDown", "503", None])
async def test_a_200_that_deleted_nothing_is_not_success(deployment, registry, rng, s3_proxy, code):
    (instance,) = await start_plain(registry, rng, files=1)
    name = instance.items[-1].name
    reply = (
        f"<DeleteResult><Error><Key>{name}</Key><Code>{code}</Code></Error></DeleteResult>"
        if code
        else ""
    )
    s3_proxy.intercept = lambda _, body: xml(reply) if name.encode() in body else None
    await registry.end([instance])
    worker = await deployment.run(settings={"cleanup.attempts": "1"})
    await reaches(worker, "retries_total", 2, store="instance")
    assert await registry.history.lag(deployment.group) > 0
    s3_proxy.intercept = lambda *_: None
    await assert_clean(deployment)


async def test_an_unknown_code_for_one_key_is_a_dead_letter(deployment, registry, rng, s3_proxy):
    stuck, other = await start_plain(registry, rng, 2, files=1)
    name = stuck.items[-1].name
    reply = f"<DeleteResult><Error><Key>{name}</Key><Code>Novel</Code></Error></DeleteResult>"
    s3_proxy.intercept = lambda _, body: xml(reply) if name.encode() in body else None
    await registry.end([stuck, other])
    await deployment.run(settings={"cleanup.attempts": "2", "ceph.delete-batch-size": "1"})
    await deployment.caught_up()
    assert (await registry.audit()).left == [name]
    assert [letter.key for letter in await deployment.dead_letters()] == [stuck.id.encode()]


async def test_wrong_listings_are_outages(deployment, registry, rng, s3_proxy):
    (instance,) = await start_plain(registry, rng)
    worker = await deployment.run(settings={"cleanup.attempts": "1"})
    answers = {
        "a listing was not XML": lambda: xml(""),
        "did not say whether it is complete": lambda: xml("<html><body>Welcome</body></html>"),
        "a truncated listing made no progress": lambda: listing("true"),
        "SlowDown": lambda: xml("<Error><Code>SlowDown</Code></Error>", 503),
    }
    s3_proxy.intercept = lambda request, _: answer() if is_listing_of(instance, request) else None
    answer = answers["SlowDown"]
    await registry.end([instance])
    for cause in answers:
        answer = answers[cause]
        await held_back(deployment, worker, cause)
    s3_proxy.intercept = lambda *_: None
    await assert_clean(deployment)


async def test_empty_truncated_pages_are_followed(deployment, registry, rng, s3_proxy):
    (instance,) = await start_plain(registry, rng)
    pages = itertools.count(1)

    def two_empty_pages(request, _):
        if is_listing_of(instance, request) and (page := next(pages)) <= 2:
            return listing("true", f"process/{instance.id}/{'!' * page}")
        return None

    s3_proxy.intercept = two_empty_pages
    await registry.end([instance])
    await deployment.run()
    await assert_clean(deployment)
