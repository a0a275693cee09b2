"""These tests run in the venvs of `make test-servers`: each has one server, and tests that one."""

import os
from importlib.util import find_spec

import pytest

SERVERS = ("vllm", "sglang")
INSTALLED = next((name for name in SERVERS if find_spec(name)), None)
TICKET_KEY = "a secret of the operator"

collect_ignore = [f"test_{name}.py" for name in SERVERS if name != INSTALLED]
collect_ignore_glob = ["cpu/*"] if INSTALLED else ["*"]

if INSTALLED:
    from tests.servers.live import OFFLINE, Server, documented_flags

    os.environ.update(OFFLINE)
    os.environ.pop("XTML_OPTIONS", None)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The server of the documented command. Its scheduling overlaps with the model, as on a GPU."""
    extra = {"vllm": "--async-scheduling --enable-scale-out", "sglang": "--sleep-on-idle"}
    flags = f"{documented_flags(INSTALLED)} {extra[INSTALLED]}"
    server = Server(INSTALLED, tmp_path_factory.mktemp("server"))
    with server.running(flags, XTML_TICKET_KEY=TICKET_KEY):
        yield server
