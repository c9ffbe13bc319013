"""Absence from the engine means death only if it is this registry's engine, and up to date."""

from functools import partial

from worker.kafka.clients import KafkaClients
from worker.kafka.tail import started_and_not_ended
from worker.retry import Retrier
from worker.rules.names import Ownership
from worker.stores.engine import Engine
from worker.stores.redis import keys
from worker.stores.redis.master import RedisMaster
from worker.sweep.liveness import Liveness, names_in


async def ask_engine(
    engine: Engine, ownership: Ownership, kafka: KafkaClients | None, retrier: Retrier
) -> tuple[Liveness, str | None]:
    """One snapshot, and the doubt about its being current, if any. Without `kafka` that is not checked."""
    if kafka is None:
        return Liveness(await engine.snapshot(names_in), ownership), None
    read_tail = partial(retrier.call, "kafka", "read_tail", partial(started_and_not_ended, kafka))
    before = await read_tail()
    liveness = Liveness(await engine.snapshot(names_in), ownership)
    # Only what ran both before and after the snapshot has to be in it.
    witnesses = before & await read_tail()
    if not witnesses:
        return liveness, "the history topic shows no running instance to check the engine against"
    known = len(witnesses & liveness.snapshot.roots.keys())
    if _is_most(known, len(witnesses)):
        return liveness, None
    shown = f"{known} of the {len(witnesses)} instances that the history topic shows as running"
    return liveness, f"the engine knows {shown}; it may be a stale copy, or another registry's"


async def doubt_about_redis(redis: RedisMaster, liveness: Liveness) -> str | None:
    wanted = list(liveness.start_keys)
    (held,) = await redis.call("sweep_proof", partial(keys.count_existing, groups=[wanted]))
    return doubt_about_start_keys("Redis", held, len(wanted))


def doubt_about_start_keys(store: str, held: int, wanted: int) -> str | None:
    if not wanted:
        return f"the engine runs no instance with a start key, so nothing ties {store} to it"
    if _is_most(held, wanted):
        return None
    return f"{store} holds {held} of the {wanted} start keys of the engine's running instances"


def _is_most(part: int, whole: int) -> bool:
    return part * 2 > whole
