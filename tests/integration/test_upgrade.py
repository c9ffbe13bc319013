"""An upgrade from the last release without a journal, with all that it left in place."""

import json
import re
import subprocess
import sys

from testbed.camunda import READER
from testbed.deployment import eventually
from testbed.trees import index_set, plain
from tests.helpers import (
    ROOT,
    becomes_clean,
    command,
    not_ready_because,
    verdicts,
    with_start_data,
)

OLD_COMMIT = "759b262"
OLD_GRANT = f"""
    DROP SCHEMA bpm_cleanup;
    REVOKE ALL ON act_ru_variable, act_ge_bytearray, act_hi_procinst FROM {READER};
    GRANT SELECT (proc_inst_id_, execution_id_, name_, text_) ON act_ru_variable TO {READER};"""


def old_command(folder):
    archive = folder / "old.tar"
    subprocess.run(["git", "archive", "-o", archive, OLD_COMMIT, "worker"], cwd=ROOT, check=True)
    subprocess.run(["tar", "-xf", archive], cwd=folder, check=True)
    # A script's own folder comes first on the path, so it imports the old package.
    script = folder / "old.py"
    script.write_text("from worker.cli import app\napp()\n")
    return [sys.executable, str(script)]


async def test_offsets_dead_letters_requests_and_index_entries_carry_over(
    deployment, registry, rng, locking_bucket, tmp_path
):
    async def request(instance):
        value = json.dumps({"processInstanceId": instance.id}).encode()
        await registry.history.send(value, deployment.request_topic)

    deployment.use_engine()
    deployment.settings["cleanup.attempts"] = "1"
    await registry.camunda.execute(OLD_GRANT)
    cleaned, locked, ends_meanwhile, ends_later = (with_start_data(rng) for _ in range(4))
    requested = plain(rng)
    await registry.start([cleaned, locked, ends_meanwhile, ends_later, requested])
    locked_file = locked.items[-2].name
    locking_bucket.hold(locked_file)
    old = deployment.launch(command=old_command(tmp_path))
    await eventually(old.ready)
    await deployment.caught_up()
    await registry.end([cleaned, locked])
    await deployment.caught_up()
    assert await old.stop() == 0
    assert registry.redis.sismember(index_set(ends_later.id), ends_later.items[-1].name)

    await registry.end([ends_meanwhile])
    await registry.end([requested], announce=False)
    await request(requested)
    before = await registry.stored()
    new = deployment.launch()
    await not_ready_because(new, "GRANT SELECT")
    assert await registry.stored() == before
    await registry.camunda.execute(re.search("GRANT SELECT.*?AUTHORIZATION \\w+;", new.output)[0])
    await eventually(lambda: len(new.logs("receipt")) >= 2)
    await registry.end([ends_later])
    await deployment.caught_up()
    receipts = sorted(receipt["process_instance_id"] for receipt in new.logs("receipt"))
    assert receipts == sorted(one.id for one in (ends_meanwhile, requested, ends_later))
    assert (await registry.audit()).left == [locked_file]

    locking_bucket.hold(locked_file, "OFF")
    assert (await command(deployment, "dlq", "replay", "--yes"))["replayed"] == 1
    await becomes_clean(registry)
    assert await verdicts(deployment, cleaned, locked, ends_later) == ["erased"] * 3
