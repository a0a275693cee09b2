"""What the harnesses of both servers share: one event loop, and clients on it."""

import asyncio
import atexit
from contextlib import ExitStack, contextmanager

import httpx
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient


class BaseServer:
    """`core` is the scheduler's side, and `new_core` makes another with other settings."""

    def __init__(self):
        stack = ExitStack()
        self.portal = stack.enter_context(start_blocking_portal())
        atexit.register(stack.close)
        atexit.register(self.portal.call, self.portal.stop, True)

    def serve(self, app):
        self.http = TestClient(app)
        self.http.portal = self.portal
        transport = httpx.ASGITransport(app, raise_app_exceptions=False)
        self.async_http = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    def post_together(self, bodies, path="/v1/chat/completions"):
        async def post_all():
            return await asyncio.gather(*(self.async_http.post(path, json=b) for b in bodies))

        return self.portal.call(post_all)

    @contextmanager
    def using_core(self, **settings):
        usual, self.core = self.core, self.new_core(**settings)
        try:
            yield self.core
        finally:
            self.core = usual
