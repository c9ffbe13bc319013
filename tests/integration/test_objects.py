"""Ceph's side: names, counts, versions and locks."""

import base64
import hashlib
import json

from testbed.servers.ceph import GUEST_KEY
from testbed.trees import Instance, plain
from tests.helpers import assert_clean, held_back, start_plain

ODD_NAMES = [
    "",
    "a b",
    "a+b",
    "a%2Fb",
    "a&<b>",
    "файл",
    "a//b",
    "folder/",
    "a\x01b",
    "a\r\nb",
    " a ",
    "../8/a",
]


async def test_odd_names_go_and_their_neighbours_stay(deployment, registry):
    bystanders = registry.bucket.versions()
    for name in ODD_NAMES:
        for owner in "78":
            registry.bucket.put(f"process/{owner}/{name}")
    await registry.end([Instance("7", "7")])
    await deployment.run()
    await deployment.caught_up()
    assert registry.bucket.versions() == sorted(
        bystanders + [f"process/8/{name}" for name in ODD_NAMES]
    )
    assert await deployment.dead_letters() == []


async def test_a_control_character_at_the_end_of_a_page(deployment, registry):
    await registry.bucket.upload(f"process/7/{n:04}" for n in range(999))
    for name in ("a\x01 +%41", "b"):
        registry.bucket.put(f"process/7/{name}")
    await registry.end([Instance("7", "7")])
    worker = await deployment.run()
    await deployment.caught_up()
    assert worker.logs("receipt")[0]["ceph_objects"] == 1001
    assert len(registry.bucket.versions()) == 1


async def test_any_number_of_objects_in_bounded_requests_with_a_checksum(
    deployment, registry, rng, s3_proxy
):
    instances = [plain(rng, files=count) for count in (0, 1, 1000, 2500)]
    await registry.start(instances)
    await registry.end(instances)
    worker = await deployment.run(settings={"ceph.delete-batch-size": "1000"})
    await assert_clean(deployment)
    assert sorted(receipt["ceph_objects"] for receipt in worker.logs("receipt")) == [
        0,
        1,
        1000,
        2500,
    ]
    deletes = [(request, body) for request, body in s3_proxy.requests if "delete" in request.query]
    assert {body.count(b"<Key>") for _, body in deletes} <= set(range(1, 1001))
    for request, body in deletes:
        assert base64.b64decode(request.headers["Content-MD5"]) == hashlib.md5(body).digest()
        assert "x-amz-bypass-governance-retention" not in request.headers


async def test_every_version_and_marker_goes_and_a_replay_adds_none(deployment, registry, rng):
    bucket, (ended, _) = registry.bucket, await start_plain(registry, rng, 2)
    expected = [name for name in bucket.versions() if ended.id not in name]
    name = ended.items[-1].name
    bucket.client.put_bucket_versioning(
        Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"}
    )
    for _ in range(3):
        await bucket.upload([name])
    await bucket.upload(f"{name}-{n % 600}" for n in range(1200))
    bucket.client.delete_object(Bucket=bucket.name, Key=name)
    await deployment.run()
    for status in ("Enabled", "Suspended"):
        bucket.client.put_bucket_versioning(
            Bucket=bucket.name, VersioningConfiguration={"Status": status}
        )
        await registry.end([ended])
        await assert_clean(deployment)
        assert bucket.versions() == expected


async def test_a_locked_object_is_a_dead_letter_for_its_record_alone(
    deployment, registry, rng, locking_bucket
):
    locked, *others = await start_plain(registry, rng, 5)
    locking_bucket.hold(locked.items[-1].name)
    await registry.end([locked, *others])
    worker = await deployment.run(settings={"cleanup.attempts": "2"})
    await deployment.caught_up()
    assert (await registry.audit()).left == [locked.items[-1].name]
    (letter,) = await deployment.dead_letters()
    assert letter.key == locked.id.encode()
    assert await worker.metric("retries_total", store="instance") == 1
    assert sorted(receipt["outcome"] for receipt in worker.logs("receipt")) == ["cleaned"] * 4 + [
        "dead_lettered"
    ]


async def test_a_missing_grant_is_an_outage_and_not_a_dead_letter(deployment, registry, rng):
    def grant(*actions):
        arn = f"arn:aws:s3:::{registry.bucket.name}"
        guest = {"AWS": [f"arn:aws:iam:::user/{GUEST_KEY}"]}
        statement = {
            "Effect": "Allow",
            "Principal": guest,
            "Action": actions,
            "Resource": [arn, f"{arn}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        registry.bucket.client.put_bucket_policy(Bucket=registry.bucket.name, Policy=policy)

    grant("s3:ListBucketVersions")
    await registry.end(await start_plain(registry, rng))
    worker = deployment.launch(settings={"ceph.access-key": GUEST_KEY, "cleanup.attempts": "1"})
    await held_back(deployment, worker, "AccessDenied")
    grant("s3:ListBucketVersions", "s3:DeleteObject", "s3:DeleteObjectVersion")
    await assert_clean(deployment)


async def test_a_missing_bucket_is_not_already_clean(deployment, registry, rng):
    await registry.end(await start_plain(registry, rng))
    worker = deployment.launch(settings={"ceph.bucket": "no-such-bucket"})
    await held_back(deployment, worker, "NoSuchBucket; check ceph.bucket")
