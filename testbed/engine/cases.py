"""The ways in which real processes end, or only seem to.

Each case is a generator. It yields, with a description, wherever a wrong worker could delete
something that is still needed. When it returns, every instance that it started has ended.
"""

from collections.abc import AsyncIterator, Callable
from functools import partial

from testbed.engine.bpms import Bpms
from testbed.trees import FORM_VARIABLE

Steps = AsyncIterator[str]


async def calls_three_deep(bpms: Bpms) -> Steps:
    root = await bpms.start("license-lab")
    await bpms.advance(root, 3)
    assert len(await bpms.running(root)) == 4
    yield "four instances run"
    await bpms.advance(root)
    yield "the deepest has ended"
    await bpms.advance(root, 2)
    assert len(await bpms.running(root)) == 1
    yield "only the root runs"
    await bpms.finish(root)


async def multi_instance_call(bpms: Bpms) -> Steps:
    root = await bpms.start("collect-acts")
    for child in await bpms.waiting(root):
        await bpms.save(child)
    assert len(await bpms.running(root)) == 4
    yield "three children run"
    await bpms.advance(root)
    yield "one child has ended"
    await bpms.advance(root, 2)
    yield "the root names the signatures of the last child only"
    await bpms.finish(root)


async def child_ends_with_an_error(bpms: Bpms) -> Steps:
    root = await bpms.start("offer-act")
    yield "the child runs"
    await bpms.advance(root)
    assert [instance.id for instance in await bpms.running(root)] == [root]
    yield "the root has caught the error"
    await bpms.finish(root)


async def child_is_cancelled(bpms: Bpms) -> Steps:
    root = await bpms.start("offer-act")
    await bpms.save(*await bpms.waiting(root))
    yield "the child has saved a form"
    await bpms.order("withdraw", instance=root)
    assert [instance.id for instance in await bpms.running(root)] == [root]
    yield "the root has cancelled the child"
    await bpms.finish(root)


async def terminate_end(bpms: Bpms) -> Steps:
    root = await bpms.start("first-answer")
    parent, child = await bpms.waiting(root)
    await bpms.save(child)
    yield "both branches wait"
    await bpms.complete(parent)


async def hand_over(way: str, bpms: Bpms) -> Steps:
    sender = await bpms.start("submit-act", {"hand_over": way})
    yield "the sender runs"
    await bpms.advance(sender)
    receiver = (await bpms.running())[-1].id
    assert await bpms.running(sender) == []
    yield "the sender has ended, and the receiver needs its signature"
    await bpms.advance(receiver)
    yield "the receiver has read the signature once"
    await bpms.finish(receiver)


async def deletion(bpms: Bpms) -> Steps:
    root = await bpms.start("inspect-lab")
    await bpms.advance(root, 2)
    await bpms.save(*await bpms.waiting(root))
    yield "three instances run"
    await bpms.order("delete", instance=root)


async def deletion_that_skips_subprocesses(bpms: Bpms) -> Steps:
    root = await bpms.start("inspect-lab")
    await bpms.advance(root, 2)
    yield "three instances run"
    await bpms.order("delete", instance=root, skip_subprocesses=True)
    assert len(await bpms.running(root)) == 2
    yield "two run without their root"
    await bpms.advance(root)
    yield "the root's child runs alone"
    await bpms.finish(root)


async def suspension(bpms: Bpms) -> Steps:
    root = await bpms.start("add-lab")
    await bpms.advance(root, 2)
    await bpms.order("suspend", instance=root)
    yield "suspended"
    await bpms.order("activate", instance=root)
    yield "active again"
    await bpms.finish(root)


async def migration(bpms: Bpms) -> Steps:
    root = await bpms.start("add-lab")
    await bpms.advance(root)
    yield "root and child run"
    await bpms.order("migrate", instance=root, definition="update_school_data")
    yield "the root has another definition than its start form"
    await bpms.advance(root)
    yield "the child has ended"
    await bpms.finish(root)


async def restart(bpms: Bpms) -> Steps:
    first = await bpms.start("add-lab")
    await bpms.advance(first)
    yield "the first attempt runs"
    await bpms.order("delete", instance=first)
    await bpms.order("restart", instance=first, definition="add-lab")
    second = (await bpms.running())[-1].id
    await bpms.advance(second)
    yield "the second attempt runs"
    await bpms.finish(second)


async def ends_are_rolled_back(bpms: Bpms) -> Steps:
    root = await bpms.start("add-lab")
    await bpms.advance(root)
    await bpms.advance(root, roll_back=True)
    assert len(await bpms.running(root)) == 2
    yield "the child's end was aborted"
    await bpms.advance(root)
    await bpms.advance(root, roll_back=True)
    yield "the root's end was aborted"
    await bpms.order("delete", instance=root, roll_back=True)
    assert len(await bpms.running(root)) == 1
    yield "its deletion was aborted"
    await bpms.finish(root)


async def start_is_rolled_back(bpms: Bpms) -> Steps:
    await bpms.start("add-lab", roll_back=True)
    yield "a start form belongs to no instance"


async def ends_inside_its_starting_call(bpms: Bpms) -> Steps:
    root = await bpms.start("quick_lookup", from_system=True)
    assert await bpms.running(root) == []
    yield "its variables never reached the database"


async def ends_are_lost(bpms: Bpms) -> Steps:
    root = await bpms.start("update_school_data", from_system=True)
    await bpms.advance(root)
    yield "root and child run"
    await bpms.advance(root, lose_records=True)
    yield "the child has ended in silence"
    await bpms.advance(root, lose_records=True)


async def two_roots_share_a_start_form(bpms: Bpms) -> Steps:
    variables = {FORM_VARIABLE: bpms.put_start_form("add-lab")}
    first = await bpms.start("add-lab", variables)
    second = await bpms.start("add-lab", variables)
    yield "both run"
    await bpms.finish(first)
    yield "one has ended"
    await bpms.finish(second)


async def definition_is_deleted(bpms: Bpms) -> Steps:
    root = await bpms.start("retired-form")
    await bpms.advance(root)
    await bpms.save(*await bpms.waiting(root))
    yield "root and child run"
    await bpms.order("undeploy", definition="retired-form")


CASES: dict[str, Callable[[Bpms], Steps]] = {
    "calls three deep": calls_three_deep,
    "multi-instance call": multi_instance_call,
    "child ends with an error": child_ends_with_an_error,
    "child is cancelled": child_is_cancelled,
    "terminate end": terminate_end,
    "hand-over in a variable": partial(hand_over, "variable"),
    "hand-over in a list": partial(hand_over, "list"),
    "hand-over in the payload": partial(hand_over, "payload"),
    "deletion": deletion,
    "deletion that skips subprocesses": deletion_that_skips_subprocesses,
    "suspension": suspension,
    "migration": migration,
    "restart": restart,
    "ends are rolled back": ends_are_rolled_back,
    "start is rolled back": start_is_rolled_back,
    "ends inside its starting call": ends_inside_its_starting_call,
    "ends are lost": ends_are_lost,
    "two roots share a start form": two_roots_share_a_start_form,
    "definition is deleted": definition_is_deleted,
}
