"""Files a root's start keys in its index set while the engine knows them, so that they go at its end."""

from collections.abc import Sequence
from functools import partial

from worker.cleanup.batcher import Batcher
from worker.rules.chunks import chunks
from worker.rules.names import Ownership, index_set
from worker.stores.engine import Engine
from worker.stores.redis.master import RedisMaster
from worker.stores.redis.node import Node
from worker.telemetry.metrics import Metrics

# Redis is full, the ACL has no SADD, or the set is not one. Waiting would block the cleanup that helps.
_DROP_ON = ("OOM", "NOPERM", "WRONGTYPE")


class StartDataRecorder:
    def __init__(
        self, engine: Engine, redis: RedisMaster, ownership: Ownership, metrics: Metrics
    ) -> None:
        self._engine, self._redis, self._ownership, self._metrics = (
            engine,
            redis,
            ownership,
            metrics,
        )
        self._batcher = Batcher(self._record)
        self.run, self.record = self._batcher.run, self._batcher.submit

    async def _record(self, roots: Sequence[str]) -> None:
        for chunk in chunks(set(roots), 5000):
            commands = [
                ("SADD", index_set(variable.instance), key)
                for variable in await self._engine.start_variables(chunk)
                if (key := self._ownership.start_key(variable.name, variable.text))
            ]
            write = partial(Node.pipeline, commands=commands, tolerate=_DROP_ON)
            replies = await self._redis.call("record_start_data", write)
            self._metrics.start_keys.labels("recorded").inc(replies.count(1))
            self._metrics.start_keys.labels("dropped").inc(replies.count(None))
