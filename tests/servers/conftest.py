"""These tests run in the venvs of `make test-servers`: each has one server, and tests that one."""

import importlib
import os
from importlib.util import find_spec

import pytest

SERVERS = ("vllm", "sglang")
INSTALLED = next((name for name in SERVERS if find_spec(name)), None)

collect_ignore = [f"test_{name}.py" for name in SERVERS if name != INSTALLED]
collect_ignore_glob = [] if INSTALLED else ["test_*.py"]

if INSTALLED:
    os.environ.update(
        VLLM_HOST_IP="127.0.0.1",
        VLLM_NO_USAGE_STATS="1",
        SGLANG_HOST_IP="127.0.0.1",
        HF_HUB_OFFLINE="1",
    )
    os.environ.pop("XTML_OPTIONS", None)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    from tests.servers.checkpoint import write_checkpoint

    os.environ["HF_MODULES_CACHE"] = str(tmp_path_factory.mktemp("modules"))
    return write_checkpoint(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def server(checkpoint):
    """The installed server's front end, started with our flags."""
    harness = importlib.import_module(f"tests.servers.{INSTALLED}_harness")
    return harness.Server(checkpoint, harness.FLAGS)


@pytest.fixture
def client(server):
    import openai

    return openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key="none", max_retries=0, http_client=server.http
    )
