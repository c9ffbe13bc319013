"""Stands before the real Ceph, to give the wrong answers that Ceph will not give on demand."""

from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from yarl import URL


class Proxy:
    def __init__(self, upstream, session):
        self._upstream = upstream
        self._session = session
        self.endpoint = ""
        self.requests = []
        self.intercept = lambda request, body: None
        """May answer in Ceph's place."""
        self.rewrite = lambda body: body
        """May change Ceph's answer."""

    def count(self, operation):
        return sum(operation in request.query for request, _ in self.requests)

    async def handle(self, request):
        body = await request.read()
        self.requests.append((request, body))
        if (answer := self.intercept(request, body)) is not None:
            return answer
        url = URL(self._upstream + request.raw_path, encoded=True)
        async with self._session.request(
            request.method, url, headers=request.headers, data=body or None
        ) as reply:
            return web.Response(status=reply.status, body=self.rewrite(await reply.read()))


@asynccontextmanager
async def proxying(upstream):
    async with aiohttp.ClientSession(skip_auto_headers=["Content-Type"]) as session:
        proxy = Proxy(upstream, session)
        runner = web.ServerRunner(web.Server(proxy.handle), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        proxy.endpoint = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield proxy
        await runner.cleanup()
