"""Shows receipts in the log and in the metrics."""

import time
from collections.abc import Iterable

from worker.rules.events import Record
from worker.rules.receipts import Receipt
from worker.telemetry import Telemetry


def log_receipts(telemetry: Telemetry, receipts: Iterable[tuple[Receipt, Record | None]]) -> None:
    now = time.time()
    for receipt, record in receipts:
        fields = receipt.as_json(now)
        if record:
            fields.update(topic=record.topic, partition=record.partition, offset=record.offset)
        log = telemetry.log.warning if "error" in fields else telemetry.log.info
        log("receipt", **fields)


def measure_erasures(telemetry: Telemetry, cleaned: list[Receipt]) -> None:
    """For instances that waited for nothing but their period."""
    metrics = telemetry.metrics
    now = time.time()
    for receipt in cleaned:
        if receipt.due_at and receipt.is_complete:
            metrics.erasure.observe(max(now - receipt.due_at, 0))
    metrics.empty_ends.labels("redis").inc(sum(not receipt.keys for receipt in cleaned))
    metrics.empty_ends.labels("ceph").inc(sum(not receipt.objects for receipt in cleaned))
