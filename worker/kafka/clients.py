"""Opens aiokafka clients, names the cause when that fails, and closes them in bounded time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError

from worker.errors import Outage, describe, first_leaf
from worker.settings.model import Kafka
from worker.timeouts import Timeouts

LARGEST_RECORD = 16 * 2**20


class KafkaClients:
    def __init__(self, settings: Kafka, timeouts: Timeouts) -> None:
        self.timeouts = timeouts
        self.settings = settings
        self._closing: set[asyncio.Task[None]] = set()

    def consumer(self, **options: object) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
        safe = {
            "isolation_level": "read_committed",
            "enable_auto_commit": False,
            "auto_offset_reset": "earliest",
        }
        return self._open(AIOKafkaConsumer, fetch_max_bytes=8 * 2**20, **safe | options)

    def producer(self) -> AbstractAsyncContextManager[AIOKafkaProducer]:
        # Not idempotent, as that would retry past any deadline; a letter written twice is harmless.
        return self._open(
            AIOKafkaProducer, acks="all", compression_type="gzip", max_request_size=LARGEST_RECORD
        )

    def admin(self) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
        return self._open(AIOKafkaAdminClient)

    @asynccontextmanager
    async def _open(self, kind: Callable[..., Any], **options: object) -> AsyncIterator[Any]:
        client = None
        try:
            security = self._security()
            servers = list(self.settings.bootstrap_servers)
            options = {
                "client_id": "bpm-cleanup",
                "request_timeout_ms": int(self.timeouts.kafka_request * 1000),
                **options,
            }
            client = kind(bootstrap_servers=servers, **security, **options)
            try:
                async with asyncio.timeout(self.timeouts.kafka_connect):
                    await client.start()
            except KafkaConnectionError:
                raise Outage("kafka", await _diagnose(servers, security)) from None
            yield client
        except Exception as error:
            cause = first_leaf(error)
            if isinstance(cause, KafkaError | OSError):
                raise Outage("kafka", describe(cause)) from None
            raise cause from None
        finally:
            if client:
                # Against a frozen broker this takes a minute, so it finishes in the background.
                closing = asyncio.create_task(_close(client))
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)
                await asyncio.wait([closing], timeout=self.timeouts.kafka_close)

    def _security(self) -> dict[str, Any]:
        tls, sasl = self.settings.tls, self.settings.sasl
        transport = "SSL" if tls.active else "PLAINTEXT"
        return {
            "security_protocol": f"SASL_{transport}" if sasl.mechanism else transport,
            "ssl_context": tls.context() if tls.active else None,
            "sasl_mechanism": sasl.mechanism or "PLAIN",
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": sasl.secret,
        }


async def _close(client: Any) -> None:
    # stop() can raise, even CancelledError, before it reaches the connections.
    with suppress(Exception, asyncio.CancelledError):
        await (client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop())
    await (client.client if isinstance(client, AIOKafkaProducer) else client._client).close()


async def _diagnose(servers: list[str], security: dict[str, Any]) -> str:
    """aiokafka raises one error for every failure to connect. Connecting once more shows the real one."""
    host, port, _ = collect_hosts(servers, randomize=False)[0]
    try:
        (await create_conn(host, port, request_timeout_ms=3000, **security)).close()
    except KafkaConnectionError:
        return f"{host}:{port} hung up: check the client certificate, kafka.tls and kafka.sasl"
    except (KafkaError, OSError) as error:
        return f"{host}:{port}: {describe(error)}"
    return f"{host}:{port} gave no metadata: check that kafka.sasl fits this port"
