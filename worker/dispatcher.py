"""Decides what each record calls for, and finishes it: with a receipt, a dead letter, or nothing."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from worker.cleanup.batcher import Batcher
from worker.cleanup.cleaner import Cleaner
from worker.cleanup.job import Job
from worker.cleanup.start_data import StartDataRecorder
from worker.kafka.assignment import Assignment
from worker.kafka.dead_letters import DeadLetters
from worker.kafka.letters import Letter
from worker.rules.events import End, Record, Start, SweepRequest, read_history, read_request
from worker.rules.rejections import CleanupFailed, Rejection, RequestRefused
from worker.settings import Settings
from worker.telemetry import Telemetry

_Rejected = tuple[Record, Rejection]


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        telemetry: Telemetry,
        cleaner: Cleaner,
        dead_letters: DeadLetters,
        start_data: StartDataRecorder | None,
        request_sweep: Callable[[], None] | None,
        *,
        dry_run: bool,
    ) -> None:
        self._settings, self._log, self._metrics = settings, telemetry.log, telemetry.metrics
        self._cleaner, self._start_data, self._request_sweep = cleaner, start_data, request_sweep
        self._dry_run = dry_run
        self._letters = Batcher(dead_letters.send)
        self.run = self._letters.run

    def dispatch(self, records: list[Record], assignment: Assignment) -> None:
        history, states = self._settings.kafka.topic, self._settings.cleanup.states
        unfinished, jobs, starts, rejected, sweeps = [], [], [], [], 0
        for record in records:
            try:
                event = (
                    read_history(record, states)
                    if record.topic == history
                    else read_request(record)
                )
                if event is None:
                    continue
                if isinstance(event, End):
                    jobs.append(Job(event, record, dry_run=self._dry_run))
                elif isinstance(event, Start) and event.is_root and self._start_data:
                    starts.append((record, event.id))
                else:
                    if isinstance(event, SweepRequest):
                        self._accept_sweep(record, assignment)
                        sweeps += 1
                    continue
            except Rejection as rejection:
                rejected.append((record, rejection.with_traceback(None)))
            unfinished.append(record)
        self._metrics.records.labels("skipped").inc(
            len(records) - len(jobs) - len(rejected) - sweeps
        )
        assignment.begin(unfinished)
        if jobs:
            assignment.spawn(self._cleaner.clean(jobs, partial(self._settle, assignment)))
        if starts and self._start_data:
            assignment.spawn(self._record_starts(assignment, self._start_data, starts))
        if rejected:
            assignment.spawn(self._reject(assignment, rejected))

    def _accept_sweep(self, record: Record, assignment: Assignment) -> None:
        if self._request_sweep is None:
            raise RequestRefused("a sidecar does not sweep: run `bpm-cleanup sweep`")
        self._metrics.records.labels("sweep_requested").inc()
        # Only once it is committed, so that a sweep that kills its replica does not then kill the next.
        assignment.after_commit(record, self._request_sweep)

    async def _record_starts(
        self, assignment: Assignment, recorder: StartDataRecorder, starts: list[tuple[Record, str]]
    ) -> None:
        await recorder.record([instance for _, instance in starts])
        assignment.finish([record for record, _ in starts])

    async def _reject(self, assignment: Assignment, rejected: list[_Rejected]) -> None:
        await self._dead_letter(rejected)
        outcome = "dry_run" if self._dry_run else "dead_lettered"
        self._metrics.records.labels(outcome).inc(len(rejected))
        for record, rejection in rejected:
            place = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
            self._log.warning(
                "record rejected",
                outcome=outcome,
                reason=rejection.reason,
                error=str(rejection),
                **place,
            )
        assignment.finish([record for record, _ in rejected])

    async def _settle(self, assignment: Assignment, jobs: list[Job]) -> None:
        self._finish(assignment, [job for job in jobs if not job.fault])
        failed = [job for job in jobs if job.fault]
        await self._dead_letter(
            [
                (job.record, CleanupFailed(job.fault.cause))
                for job in failed
                if job.record and job.fault
            ]
        )
        self._finish(assignment, failed)

    def _finish(self, assignment: Assignment, jobs: list[Job]) -> None:
        metrics, now = self._metrics, time.time()
        for job in jobs:
            (self._log.warning if job.fault else self._log.info)("receipt", **job.receipt())
        for outcome, count in Counter(job.outcome for job in jobs).items():
            metrics.records.labels(outcome).inc(count)
        cleaned = [job for job in jobs if job.outcome == "cleaned"]
        for job in cleaned:
            metrics.erasure.observe(now - job.end.at)
        metrics.empty_ends.labels("redis").inc(sum(not job.keys for job in cleaned))
        metrics.empty_ends.labels("ceph").inc(sum(not job.objects for job in cleaned))
        assignment.finish([job.record for job in jobs if job.record])

    async def _dead_letter(self, rejected: Sequence[_Rejected]) -> None:
        if not self._dry_run:
            group = self._settings.kafka.group_id
            await self._letters.submit(
                [Letter.about(record, rejection, group) for record, rejection in rejected]
            )
            for _, rejection in rejected:
                self._metrics.dead_letters.labels(rejection.reason).inc()
