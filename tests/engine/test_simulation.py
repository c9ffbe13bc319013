"""Most tests use the fast simulation, so it must give the worker what real Camunda gives it."""

import json
import re
from collections import defaultdict

import pytest

from testbed.camunda import Camunda
from testbed.history import History
from testbed.registry import Registry
from testbed.trees import FORM_VARIABLE, Instance

pytestmark = pytest.mark.xdist_group("engine")  # so that one JVM serves them all

# All that the worker's role may read, without the ids and times that cannot be equal.
ROWS = (
    "SELECT id_, root_proc_inst_id_ FROM act_ru_execution WHERE id_ = proc_inst_id_ ORDER BY 1",
    "SELECT count(root_proc_inst_id_) FROM act_ru_execution WHERE id_ <> proc_inst_id_",
    """SELECT proc_inst_id_, execution_id_, v.name_, text_, bytes_
    FROM act_ru_variable v LEFT JOIN act_ge_bytearray b ON b.id_ = bytearray_id_
    ORDER BY 1, 3""",
    "SELECT bytes_ FROM act_ge_bytearray WHERE deployment_id_ IS NULL ORDER BY 1",
    """SELECT proc_inst_id_, root_proc_inst_id_, super_process_instance_id_, proc_def_key_,
        state_, end_time_ IS NULL
    FROM act_hi_procinst ORDER BY 1""",
)


@pytest.fixture
async def simulation(servers, deployment, registry):
    """A second registry's topic and database. It stores nothing."""
    history = History(servers.kafka.address, f"{deployment.name}.simulated", 1)
    camunda = Camunda(servers.postgres.dsn, f"{deployment.name}-simulated")
    await history.create()
    await camunda.create()
    yield Registry(history, registry.find_redis, registry.bucket, camunda)
    await history.close()


async def rows(registry):
    return [[tuple(row) for row in await registry.camunda.fetch(query)] for query in ROWS]


async def records(registry):
    """Each instance's committed records, in order, with times and version numbers masked."""
    by_key = defaultdict(list)
    for record in await registry.history.read_committed():
        text = re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", "TIME", record.value.decode())
        text = re.sub(r':\d+:[-0-9a-f]+"', ':VERSION"', text)
        by_key[record.key].append(list(json.loads(text).items()))
    return by_key


def signature(root, own):
    return f"lowcode_{root}_{own}_system_signature_ceph_key"


async def test_the_simulation_gives_the_same_rows_and_records_as_camunda(bpms, simulation):
    async def assert_same_rows():
        assert await rows(simulation) == await rows(bpms.registry)

    async def start_both():
        """A root that has signed and waits for its child, in both engines."""
        start_form = {FORM_VARIABLE: bpms.put_start_form("add-lab")}
        given = {**start_form, "applicant": {"codes": ["a", "b"]}}
        root_id = await bpms.start("add-lab", given)
        await bpms.advance(root_id)
        [waiting] = await bpms.waiting(root_id)
        key = signature(root_id, root_id)
        variables = {**given, "system_signature_storage_key": key, "signatures": [key]}
        root = Instance(root_id, root_id, variables=variables)
        child = Instance(waiting.id, root_id, root_id, "sign-act", variables=start_form)
        await simulation.start([root, child], announce=False)
        await simulation.announce([root, child], result=False)
        await assert_same_rows()
        return root, child

    # A deletion that is rolled back, and then one that is not.
    root, child = await start_both()
    root.end_state = "EXTERNALLY_TERMINATED"
    child.end_state = "EXTERNALLY_TERMINATED"
    await bpms.order("delete", instance=root.id, roll_back=True)
    await simulation.history.publish([(root.id, root.record(root.end_state))], abort=True)
    await assert_same_rows()
    await bpms.order("delete", instance=root.id)
    await simulation.end([root, child])
    await assert_same_rows()

    # A child that outlives its root loses its parent.
    root, child = await start_both()
    await bpms.order("delete", instance=root.id, skip_subprocesses=True)
    root.end_state = "EXTERNALLY_TERMINATED"
    await simulation.end_without_children(root, [child])
    await assert_same_rows()
    await bpms.finish(root.id)
    await simulation.end([child])
    await assert_same_rows()

    # A process and its child end inside the starting call, which sets a result.
    root_id = await bpms.start("quick_lookup", from_system=True)
    query = "SELECT id_ FROM act_hi_procinst WHERE super_process_instance_id_ = $1"
    [[child_id]] = await bpms.registry.camunda.fetch(query, root_id)
    root = Instance(root_id, root_id, definition="quick_lookup", never_waits=True)
    child = Instance(child_id, root_id, root_id, "system-signature-bp", never_waits=True)
    await simulation.announce([root])
    await simulation.announce([child], result=False)
    await simulation.end([root, child])
    await assert_same_rows()

    real_records = await records(bpms.registry)
    assert len(real_records) == 6
    assert await records(simulation) == real_records
