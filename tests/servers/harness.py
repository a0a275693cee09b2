"""What the harnesses of both servers share: one event loop, and clients on it."""

import asyncio
import atexit
import time
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

import httpx
from anyio.from_thread import start_blocking_portal
from fastapi.testclient import TestClient


async def _leave_when_cancelled(app, scope, receive, send):
    """A client whose task is cancelled closes its connection, and the server is told so."""
    messages = asyncio.Queue()

    async def forward():
        while (message := await receive())["type"] != "http.disconnect":
            messages.put_nowait(message)

    tasks = [asyncio.ensure_future(job) for job in (app(scope, messages.get, send), forward())]
    try:
        await asyncio.shield(tasks[0])
    finally:
        messages.put_nowait({"type": "http.disconnect"})
        # vLLM ends its handler within a few turns of the loop. SGLang's stand-in is cancelled.
        for _ in range(5):
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()


class BaseServer:
    """`core` is the scheduler's side, and `new_core` makes another with other settings.

    While `held` is a list, the messages for the core go there, and their requests wait for ever.
    """

    held = None
    # True in the tasks of `post_bytes`, and in those that the server starts from them.
    is_serving = ContextVar("is_serving")

    def __init__(self):
        # Not uvloop, which SGLang installs: the benchmark times the callbacks of this loop.
        stack, options = ExitStack(), {"loop_factory": asyncio.SelectorEventLoop}
        self.portal = stack.enter_context(start_blocking_portal(backend_options=options))
        atexit.register(stack.close)
        atexit.register(self.portal.call, self.portal.stop, True)

    def serve(self, app):
        self.http = TestClient(app)
        self.http.portal = self.portal
        transport = httpx.ASGITransport(
            partial(_leave_when_cancelled, app), raise_app_exceptions=False
        )
        self.async_http = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    async def post_bytes(self, content):
        self.is_serving.set(True)
        headers = {"content-type": "application/json"}
        return await self.async_http.post("/v1/chat/completions", content=content, headers=headers)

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


class BaseCore:
    """`grammar_seconds` is the time that the last step spent on masks and on accepting tokens."""

    grammar_seconds = 0.0
    largest_batch = 0

    def timed(self, function, *args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        self.grammar_seconds += time.perf_counter() - start
        return result
