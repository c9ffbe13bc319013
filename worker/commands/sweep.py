"""`sweep`: one sweep, now."""

from worker.commands.runtime import connected
from worker.errors import Problem, Refusal
from worker.invocation import Invocation
from worker.sweep.plan import Plan
from worker.terminal import Terminal


async def sweep(
    invocation: Invocation, terminal: Terminal, grace: float | None, *, force: bool
) -> int:
    async with connected(
        invocation, "redis", "ceph", "engine", *(() if force else ("kafka",))
    ) as clients:
        terminal.require_consent()
        assert clients.engine
        sweeper = clients.sweeper(clients.engine)
        with terminal.progress() as progress:
            grace = clients.settings.sweep.grace if grace is None else grace
            plan = await sweeper.plan(grace, force=force, progress=progress)
        _show(terminal, plan)
        if not terminal.dry_run and (plan.redis.may_delete or plan.ceph.may_delete):
            terminal.confirm("Delete the dead data?")
            with terminal.progress() as progress:
                await sweeper.carry_out(plan, progress)
            terminal.say(f"Deleted {plan.redis.deleted:,} keys and {plan.ceph.deleted:,} objects.")
    terminal.result({"dry_run": terminal.dry_run, **plan.summary()})
    if refusals := [
        f"nothing deleted from {name}: {store.refusal}"
        for name, store in plan.stores.items()
        if store.refusal
    ]:
        advice = (
            ""
            if plan.bucket_is_permanent
            else ". Check engine.dsn; if it is right, --force waives the proof"
        )
        raise Refusal("; ".join(refusals) + advice)
    if plan.ceph.failed:
        raise Problem(
            f"{plan.ceph.failed:,} objects could not be deleted: check for object lock with `doctor`"
        )
    return 0


def _show(terminal: Terminal, plan: Plan) -> None:
    rows: list[tuple[str, str, int, str]] = []
    for name, store in plan.stores.items():
        action = "refused" if store.refusal else "delete"
        rows += [(name, kind, count, action) for kind, count in sorted(store.dead.items())]
        rows += [
            (name, "in use", store.live, "keep"),
            (name, "unrecognised", store.unrecognised, "keep"),
        ]
    terminal.table(("Store", "Kind", "Names", "Plan"), rows)
