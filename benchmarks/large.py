"""Sweeps of registries too large for the testbed's own record. Counts check the outcome."""

import json
import random
from functools import partial

from benchmarks.report import Figures, medians, show
from benchmarks.timing import timed_json
from testbed.deployment import Deployment, deployed
from testbed.servers import Servers
from testbed.trees import FORMS, new_id
from worker.rules.chunks import chunks

_KEYS_PER_INSTANCE = 5

# As `testbed.trees.plain`: three indexed task forms, their set, and an unindexed signature.
_STORE = f"""
for _, id in ipairs(cjson.decode(ARGV[1])) do
    local names = {{'lowcode_' .. id .. '_' .. id .. '_system_signature_ceph_key'}}
    for _, task in ipairs({{'fill-form', 'sign-form', 'review'}}) do
        local name = 'process/' .. id .. '/task/' .. task
        table.insert(names, name)
        redis.call('SADD', '{FORMS}:process-instance-id:' .. id, '{FORMS}:' .. name)
    end
    for _, name in ipairs(names) do redis.call('HSET', '{FORMS}:' .. name, 'data', '{{}}') end
    redis.call('SADD', '{FORMS}', unpack(names))
end"""

_HISTORY = """
    INSERT INTO act_hi_procinst (id_, proc_inst_id_, root_proc_inst_id_, proc_def_key_,
        proc_def_id_, start_time_, end_time_, state_)
    SELECT id, id, id, 'add-lab', 'add-lab:1', now(), CASE WHEN $2 THEN now() END,
        CASE WHEN $2 THEN 'COMPLETED' ELSE 'ACTIVE' END
    FROM unnest($1::text[]) id"""

_EXECUTIONS = """
    INSERT INTO act_ru_execution (id_, proc_inst_id_, root_proc_inst_id_)
    SELECT id, id, id FROM unnest($1::text[]) id"""

# Each variable mentions a UUID of its own, which is the worst case for memory.
_VARIABLES = """
    INSERT INTO act_ru_variable (id_, type_, name_, execution_id_, proc_inst_id_, var_scope_, text_)
    SELECT id || n, 'string', 'entity' || n, id, id, id, 'entity ' || md5(id || n)::uuid
    FROM unnest($1::text[]) id, generate_series(1, $2) n"""

# They only slow the filling down: the worker's queries use none of them.
_DROP_UNUSED_INDEXES = """
    DO $$ DECLARE name text; BEGIN FOR name IN
        SELECT indexname FROM pg_indexes
        WHERE tablename IN ('act_hi_procinst', 'act_ru_execution', 'act_ru_variable')
            AND indexdef NOT LIKE '%UNIQUE%' AND indexdef !~ '[(](root_)?proc_inst_id_|end_time_'
    LOOP EXECUTE 'DROP INDEX ' || name; END LOOP; END $$;
    ALTER TABLE act_ru_execution DISABLE TRIGGER ALL;
    ALTER TABLE act_ru_variable DISABLE TRIGGER ALL"""


async def many_running(servers: Servers, runs: int) -> None:
    await _plan_sweeps(servers, runs, ended=10_000, running=400_000, variables=3)


async def many_keys(servers: Servers, runs: int) -> None:
    for half in (100_000, 1_000_000):
        await _plan_sweeps(servers, runs, ended=half, running=half, variables=0)


async def _plan_sweeps(
    servers: Servers, runs: int, *, ended: int, running: int, variables: int
) -> None:
    async with deployed(servers) as deployment:
        deployment.use_engine()
        await _fill(deployment, ended, running, variables)
        title = f"sweep plan, {deployment.registry.redis.dbsize():,} keys, {running:,} running"
        show(title, (await medians(runs, {"plan": partial(_plan, deployment, ended)}))["plan"])


async def _fill(deployment: Deployment, ended: int, running: int, variables: int) -> None:
    rng = random.Random(2)
    camunda = deployment.registry.camunda
    await camunda.execute(_DROP_UNUSED_INDEXES)
    for has_ended, count in ((True, ended), (False, running)):
        for ids in chunks((new_id(rng) for _ in range(count)), 20_000):
            deployment.registry.redis.eval(_STORE, 0, json.dumps(ids))
            await camunda.execute(_HISTORY, ids, has_ended)
            if not has_ended:
                await camunda.execute(_EXECUTIONS, ids)
                await camunda.execute(_VARIABLES, ids, variables)
    await camunda.execute("VACUUM ANALYZE")


async def _plan(deployment: Deployment, ended: int) -> Figures:
    figures, plan = await timed_json(deployment, "sweep", "--grace", "0", "--dry-run")
    if sum(plan["redis"]["dead"].values()) != ended * _KEYS_PER_INSTANCE:
        raise AssertionError(f"wrong plan: {plan['redis']}")
    return figures
