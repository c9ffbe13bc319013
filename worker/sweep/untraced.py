"""Gathers the facts for start keys that no root is known for."""

import time
from collections.abc import Set

from worker.erasure.gather import periods_of
from worker.rules.facts import ANY_DEFINITION, UntracedFacts
from worker.rules.periods import Category, Periods
from worker.rules.verdicts import Decision, Wait, waits
from worker.stores.journal import sweeps, vetoes
from worker.stores.journal.sweeps import UntracedRoots
from worker.wiring import Clients


async def untraced_facts(
    clients: Clients, definitions: Set[str], other_writer: bool, *, obeys_periods: bool = True
) -> UntracedFacts:
    """`definitions` are those of the start keys that are stored."""
    engine, journal = clients.require_engine()
    known = set(await engine.definitions())
    # Each further source is a larger table to read.
    if not definitions <= known:
        known.update(await sweeps.definitions(journal))
    if clients.archive and not definitions <= known:
        known.update(await clients.archive.definitions())

    held = [hold.definition for hold in await vetoes.holds_in_force(journal) if hold.definition]
    periods = periods_of(clients.live.current) if obeys_periods else Periods()
    waiting = {
        roots.definition or ANY_DEFINITION: decision
        for roots in await sweeps.untraced_roots(journal, held)
        if (decision := _why_they_wait(roots, periods))
    }
    return UntracedFacts(frozenset(known), other_writer, waiting)


def _why_they_wait(roots: UntracedRoots, periods: Periods) -> Decision | None:
    why = "it could be the start data of an ended root whose data is still kept"
    if roots.wait:
        return waits(roots.wait, why=why)
    now = time.time()
    period = periods.seconds(Category(roots.state, roots.definition, roots.definition))
    return waits(Wait.PERIOD, why=why) if now < (roots.ended_at or now) + period else None
