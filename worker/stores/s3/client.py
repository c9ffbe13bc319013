"""The aioboto3 client, with the defaults that are unsafe or slow replaced."""

import base64
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aioboto3
import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from aiobotocore.session import get_session

from worker.settings.model import Ceph
from worker.timeouts import Timeouts


@asynccontextmanager
async def s3_client(settings: Ceph, timeouts: Timeouts) -> AsyncIterator[Any]:
    class Connections(AIOHTTPSession):  # type: ignore[misc]
        def _create_connector(self, proxy_url: str | None) -> aiohttp.TCPConnector:
            # aiobotocore's own TLS context accepts a certificate for any host name.
            return aiohttp.TCPConnector(ssl=settings.tls.context(), **self._connector_args)

    session = get_session()
    session.get_component("response_parser_factory").set_parser_defaults(
        timestamp_parser=str
    )  # none is used
    async with aioboto3.Session(botocore_session=session).client(
        "s3",
        endpoint_url=settings.http_endpoint,
        region_name=settings.region,
        aws_access_key_id=settings.access_key.get_secret_value(),
        aws_secret_access_key=settings.secret_key.get_secret_value(),
        config=AioConfig(
            s3={"addressing_style": "path"},
            retries={"total_max_attempts": 1, "mode": "standard"},
            connect_timeout=timeouts.s3_connect,
            http_session_cls=Connections,
            parameter_validation=False,
            defaults_mode="legacy",  # `auto` would call the instance metadata service
        ),
    ) as client:
        # No endpoint rule reads these, but they defeat the rules' cache: a quarter of each request's CPU.
        for parameter in ("Key", "Prefix"):
            del client._ruleset_resolver._param_definitions[parameter]
        client.meta.events.register("before-sign.s3.DeleteObjects", _add_content_md5)
        for listing in ("ListObjectVersions", "ListMultipartUploads"):
            # The wildcard puts this ahead of botocore's own hook, which would parse the whole body.
            client.meta.events.register(f"before-parse.*.{listing}", _keep_raw_body)
        yield client


def _add_content_md5(request: Any, **_: object) -> None:
    """botocore sends CRC32 alone, which older stores refuse."""
    digest = hashlib.md5(request.body, usedforsecurity=False).digest()
    request.headers["Content-MD5"] = base64.b64encode(digest).decode()


def _keep_raw_body(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object
) -> None:
    if response_dict["status_code"] < 300:
        customized_response_dict["RawBody"] = response_dict["body"]
        response_dict["body"] = b"<Empty/>"
