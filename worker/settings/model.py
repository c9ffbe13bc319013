"""Every setting, with its default and description. docs/settings.md is made from here."""

import re
import ssl
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from worker.errors import BadUsage, describe
from worker.rules.events import END_STATES, EndState
from worker.settings import values

PREFIX = "BPM_CLEANUP_"
_LONGEST_DELAY_WITHOUT_ENGINE = 3600


def _text(default: str) -> Any:
    """A default that is written, and parsed, as a user would write it."""
    return Field(default, validate_default=True)


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Trust(Block):
    ca_file: str | None = None
    """PEM file of the authority to trust. Without it, the system's authorities are trusted."""

    def context(self) -> ssl.SSLContext:
        """Reads the files anew, so that each reconnect picks up rotated ones."""
        return ssl.create_default_context(cafile=self.ca_file)


class Tls(Trust):
    enabled: bool | None = None
    """Connect with TLS. It is on when any of its files is set."""
    cert_file: str | None = None
    """PEM file of the client's certificate."""
    key_file: str | None = None
    """PEM file of the client's key, not encrypted."""
    verify_hostname: bool = True
    """Check the server's name against its certificate. The chain is checked either way."""

    @property
    def active(self) -> bool:
        return bool(self.enabled or self.ca_file or self.cert_file)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.enabled is False and self.active:
            raise ValueError("files are set, but `enabled` is false; remove one or the other")
        if self.key_file and not self.cert_file:
            raise ValueError("key-file needs cert-file")
        return self

    def context(self) -> ssl.SSLContext:
        context = super().context()
        context.check_hostname = self.verify_hostname
        if self.cert_file:
            # An empty password makes an encrypted key fail instead of prompting.
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        return context


class Login(Block):
    username: str | None = None
    """User to log in as."""
    password: SecretStr | None = None
    """That user's password."""

    @property
    def secret(self) -> str | None:
        return self.password.get_secret_value() if self.password else None


class Sasl(Login):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    """`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        parts = (self.mechanism, self.username, self.password)
        if any(parts) and not all(parts):
            raise ValueError("set mechanism, username and password together")
        return self


class Kafka(Block):
    bootstrap_servers: values.Addresses = ()
    """Brokers, as `host:port`. Required."""
    topic: values.Topic = "bpm-history-process"
    """The engine's history topic. It is only ever read."""
    group_id: str = Field(default="bpm-cleanup-worker", min_length=1)
    """The consumer group that replicas share."""
    dead_letter_topic: values.Topic = "bpm-cleanup.DLT"
    """Where records that cannot be handled go. The worker creates it."""
    dead_letter_retention: values.Duration = _text("30d")
    """Retention of the dead-letter topic, applied when it is created."""
    request_topic: values.Topic = "bpm-cleanup.requests"
    """Where other services ask for a cleanup or a sweep. Created and read only with an engine."""
    max_poll_interval: values.Duration = _text("5m")
    """Kafka's limit between polls. The worker polls through outages, so it rarely matters."""
    tls: Tls = Tls()
    sasl: Sasl = Sasl()

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        if len({self.topic, self.dead_letter_topic, self.request_topic}) < 3:
            raise ValueError("topic, dead-letter-topic and request-topic must differ")
        return self


class Sentinel(Login):
    master: str = "mymaster"
    """The name that the sentinels know the master by."""
    nodes: values.Addresses = ()
    """Sentinels, as `host:port`. One service address will do: the others are discovered."""


class Redis(Login):
    url: values.RedisUrl | None = None
    """`redis://host:6379/0`, or `rediss://` for TLS. Required unless `sentinel.nodes` is set."""
    scan_cpu_share: float = Field(default=0.04, gt=0, le=1)
    """The share of a Redis core that one worker's scans may take, outside a backlog."""
    replica_timeout: values.Duration = _text("10s")
    """How long a silent replica holds up commits before it counts as lost."""
    sentinel: Sentinel = Sentinel()
    tls: Tls = Tls()

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.url and self.sentinel.nodes:
            raise ValueError("set url or sentinel.nodes, not both")
        if self.url and not re.fullmatch(r"(/\d*)?", urlsplit(self.url.get_secret_value()).path):
            raise ValueError("the path of url must be a database number")
        if self.url and urlsplit(self.url.get_secret_value()).query:
            raise ValueError("url takes no options; use the settings beside it")
        return self


class Ceph(Block):
    http_endpoint: values.HttpUrl = ""
    """The S3 gateway, as `http://host:port` or `https://host:port`. Required."""
    bucket: values.BucketName = ""
    """The bucket of uploaded files. Required."""
    access_key: SecretStr = SecretStr("")
    """Required."""
    secret_key: SecretStr = SecretStr("")
    """Required."""
    region: str = Field(default="us-east-1", pattern=r"^[A-Za-z0-9-]+$")
    """The region that requests are signed for."""
    delete_batch_size: int = Field(default=250, ge=1, le=1000)
    """Objects to a delete request."""
    tls: Trust = Trust()


class Engine(Block):
    dsn: values.Dsn | None = None
    """Camunda's PostgreSQL primary. The journal, start data, requests and the sweep need it."""
    history_dsn: values.Dsn | None = None
    """The platform's `process_history` database. It explains what was left before the journal."""


class Journal(Block):
    """The worker's own tables in the engine's database."""

    keep: values.Duration = _text("400d")
    """How long a receipt is kept. Waiting work and holds never expire."""


class RetentionRule(Block):
    """Keeps the data of the instances that match both `state` and `definition`."""

    state: EndState | None = None
    definition: values.DefinitionKey | None = None
    keep: values.Duration

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if self.state is None and self.definition is None:
            raise ValueError("give a state, a definition or both; cleanup.delay matches all")
        return self


class Cleanup(Block):
    states: Annotated[tuple[EndState, ...], values.Commas, Field(min_length=1)] = END_STATES
    """The states that end an instance."""
    delay: values.Duration = _text("0")
    """Hold deletion until an end is this old. The sweep waits as long."""
    retention: Annotated[tuple[RetentionRule, ...], values.YamlText] = ()
    """Rules such as `{state: ..., definition: ..., keep: 7d}`. The longest that matches wins."""
    key_patterns: values.KeyPatterns = ()
    """Further Redis keys of an instance, as whole key names: `reports:{id}:*`."""
    object_patterns: values.ObjectPatterns = ()
    """Further objects of an instance: `reports/{id}/*`."""
    attempts: int = Field(default=5, ge=1)
    """Tries for an instance that cannot be cleaned, before its dead letter. Outages do not count."""
    max_in_flight: int = Field(default=50_000, ge=1)
    """Unfinished records at which reading pauses."""


class Sweep(Block):
    schedule: values.ScheduleOrOff = _text("0 * * * *")
    """Cron, Quartz or `off`. An edit in the config file applies without a restart."""
    time_zone: ZoneInfo = _text("UTC")
    """The schedule's time zone, such as `Europe/Kyiv`. An edit applies without a restart."""
    grace: values.Duration = _text("10m")
    """The wait between listing the stores and asking the engine. Keep it above the longest transaction."""


class Http(Block):
    host: str = "127.0.0.1"
    """Address for `/metrics`, `/healthz` and `/readyz`."""
    port: int = Field(default=9464, ge=0, le=65535)
    """Their port."""


class Log(Block):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`. Receipts are `info`."""
    format: Literal["auto", "json", "console"] = "auto"
    """`json`, `console`, or `auto` for `console` on a terminal only."""


class Settings(Block):
    kafka: Kafka = Kafka()
    redis: Redis = Redis()
    ceph: Ceph = Ceph()
    engine: Engine = Engine()
    journal: Journal = Journal()
    cleanup: Cleanup = Cleanup()
    sweep: Sweep = Sweep()
    http: Http = Http()
    log: Log = Log()

    @model_validator(mode="after")
    def _has_engine_where_needed(self) -> Self:
        if self.engine.dsn:
            return self
        fix = "set engine.dsn, or"
        if self.cleanup.retention:
            raise ValueError(f"cleanup.retention needs the journal: {fix} remove the rules")
        if self.engine.history_dsn:
            raise ValueError(f"engine.history-dsn is of no use alone: {fix} remove it")
        if self.cleanup.delay > _LONGEST_DELAY_WITHOUT_ENGINE:
            raise ValueError(f"a cleanup.delay over 1h needs the journal: {fix} shorten it")
        return self

    def missing(self) -> list[str]:
        """The settings that have no default and no value."""
        required = {
            "kafka.bootstrap-servers": self.kafka.bootstrap_servers,
            "redis.url": self.redis.url or self.redis.sentinel.nodes,
            "ceph.http-endpoint": self.ceph.http_endpoint,
            "ceph.bucket": self.ceph.bucket,
            "ceph.access-key": self.ceph.access_key.get_secret_value().strip(),
            "ceph.secret-key": self.ceph.secret_key.get_secret_value().strip(),
            "engine.dsn": self.engine.dsn,
        }
        return [name for name, value in required.items() if not value]

    def require(self, *blocks: str) -> None:
        """Check that the blocks that a command uses are complete and that their files load."""
        missing = [name for name in self.missing() if name.startswith(blocks)]
        if missing:
            variables = (
                PREFIX + name.upper().replace(".", "__").replace("-", "_") for name in missing
            )
            raise BadUsage(
                f"missing {', '.join(missing)}: add to the config file, or set {', '.join(variables)}"
            )
        for block, tls in {
            "kafka": self.kafka.tls,
            "redis": self.redis.tls,
            "ceph": self.ceph.tls,
        }.items():
            files = {
                name.replace("_", "-"): path
                for name, path in tls
                if name.endswith("_file") and path
            }
            if files and any(name.startswith(block) for name in blocks):
                try:
                    tls.context()
                except OSError as error:
                    advice = "each must be a readable PEM file, and the key not encrypted"
                    raise BadUsage(
                        f"{block}.tls: cannot load {files} ({describe(error)}); {advice}"
                    ) from None
