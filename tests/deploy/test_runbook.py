"""The runbook's recipes, on real servers."""

import asyncio
import os
import re
import subprocess
from urllib.parse import urlsplit

import asyncpg
import yaml

from testbed.deployment import COMMAND
from testbed.servers import redis
from testbed.trees import plain
from tests.helpers import ROOT, start_plain


def section(page, heading):
    text = (ROOT / "docs" / page).read_text()
    return text.partition(f"### {heading}\n")[2].partition("\n##")[0]


def test_the_platforms_redis_user_is_the_tested_one():
    block = re.search("```yaml(.*?)```", section("deployment.md", "Redis"), re.S)[1]
    (user,) = yaml.safe_load(block)
    assert f"{user['keyPattern']} {user['permissions']}" == redis.LEAST_ACL
    values = yaml.safe_load((ROOT / "deploy/chart/values.yaml").read_text())
    assert user["secretName"] == values["redis"]["secret"]


async def test_erasing_by_business_key_takes_that_tree_and_no_other(
    deployment, registry, rng, tmp_path
):
    root, other = await start_plain(registry, rng, 2)
    child = plain(rng, files=0)
    child.root = root.id
    child.parent = root.id
    await registry.start([child])
    everything = [child, root, other]
    await registry.end(everything, announce=False)
    await registry.camunda.archive(everything)
    await registry.camunda.forget(everything)
    key = "O'Brien \\ :key; --"
    archive = registry.camunda.server_dsn + urlsplit(registry.camunda.history_dsn).path
    update = "UPDATE bpm_history_process SET business_key = $1 WHERE process_instance_id = $2"
    connection = await asyncpg.connect(archive)
    await connection.execute(update, key, root.id)
    await connection.close()
    deployment.use_engine()
    config = deployment.write_config({"engine.history-dsn": registry.camunda.history_dsn})

    blocks = re.findall("```sh(.*?)```", section("runbook.md", "Erase by business key"), re.S)
    script = f'bpm-cleanup() {{ {" ".join(COMMAND)} "$@"; }}' + "".join(blocks)
    variables = {"HISTORY_DSN": archive, "BPM_CLEANUP_CONFIG": str(config), "PYTHONPATH": str(ROOT)}
    result = await asyncio.to_thread(
        subprocess.run,
        ["bash", "-ec", script],
        input=f"{key}\n",
        env=os.environ | variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    proof = (tmp_path / "proof.html").read_text()
    assert root.id in proof
    assert "Brien" not in proof + result.stdout + result.stderr
    keys = " ".join(registry.find_redis().keys())
    assert [instance.id in keys for instance in everything] == [False, False, True]
