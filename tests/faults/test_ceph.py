"""HTTPS and encryption on the real Ceph, and wrong answers from a proxy before it."""

import itertools
import re
from urllib.parse import unquote_to_bytes

import pytest
from aiohttp import web

from testbed.bucket import s3_client
from testbed.deployment import eventually
from testbed.servers.certificates import Authority
from testbed.trees import Item
from tests.faults.in_process import clients_of
from tests.helpers import assert_clean, assert_discreet, held_back, reaches, report, start_plain
from worker.stores.s3.bucket import Objection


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


async def test_a_store_that_does_not_encode_names(deployment, registry, rng, s3_proxy):
    (instance,) = await start_plain(registry, rng)
    for name in ("a+b.pdf", "100%25.pdf"):
        registry.items.append(Item("file", f"process/{instance.id}/{name}", instance.id))
        registry.bucket.put(registry.items[-1].name)
    s3_proxy.rewrite = lambda body: unquote_to_bytes(re.sub(rb"<EncodingType>.*?Type>", b"", body))
    await registry.end([instance])
    await deployment.run()
    await assert_clean(deployment)


@pytest.mark.parametrize(
    "answer",
    [
        ("<Error><Code>{code}</Code></Error>", 400),
        ("<DeleteResult><Error><Code>{code}</Code></Error></DeleteResult>", 200),
    ],
)
async def test_a_name_that_fails_a_whole_request_stops_no_other(
    deployment, registry, rng, s3_proxy, answer
):
    """The store's answer also quotes our secret, which must reach neither log nor letter."""
    stuck, *others = await start_plain(registry, rng, 6, files=1)
    name = stuck.items[-1].name
    text, status = answer
    text = text.format(code="Malformed ceph-secret")
    s3_proxy.intercept = lambda _, body: xml(text, status) if name.encode() in body else None
    await registry.end([stuck, *others])
    await deployment.run(settings={"cleanup.attempts": "2"})
    await deployment.caught_up()
    assert (await registry.audit()).left == [name]
    (letter,) = await deployment.dead_letters()
    assert letter.key == stuck.id.encode()
    assert b"Malformed ***" in dict(letter.headers)["kafka_dlt-exception-message"]


async def test_a_store_that_quotes_our_secret(deployment, s3_proxy):
    s3_proxy.intercept = lambda *_: xml("<Error><Code>Wrong ceph-secret</Code></Error>", 403)
    worker = deployment.launch()
    assert "Wrong ***" in await eventually(worker.obstacles)
    for command in ("doctor --json", "inspect 5f0c2b1e-8d3a-11ef-9c41-0a580a810231"):
        result = await deployment.cli(*command.split())
        assert "Wrong ***" in result.stdout + result.stderr
        assert_discreet(result.stdout + result.stderr)


async def test_names_of_unfinished_uploads_and_a_refused_abort(deployment, registry, s3_proxy):
    bucket = registry.bucket
    names = ["process/1/a+b %2F &<я>", "process/1/refused"]
    for name in names:
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=name)
    refusal = "<Error><Code>InvalidArgument</Code></Error>"
    s3_proxy.intercept = lambda request, _: xml(refusal, 400) if "refused" in request.path else None
    async with clients_of(deployment) as clients:
        uploads = await anext(clients.s3.unfinished_uploads("process/"))
        assert [upload.key for upload in uploads] == names
        await clients.s3.abort_upload(uploads[0])
        with pytest.raises(Objection, match="InvalidArgument"):
            await clients.s3.abort_upload(uploads[1])
        assert await anext(clients.s3.unfinished_uploads("process/")) == uploads[1:]


async def test_the_machines_aws_settings_do_not_matter(deployment, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[not closed")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "missing")
    async with clients_of(deployment) as clients:
        assert (await clients.s3.page("process/")).entries == []
