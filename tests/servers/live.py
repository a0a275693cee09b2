"""Runs the official wheel of vLLM or SGLang as a live server on a CPU, on loopback only.

Its HTTP, scheduler and worker processes are its own. `cpu/` stands in for the kernels and weights.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.data import ROOT
from tests.servers.checkpoint import CONTEXT, write_checkpoint
from xtml_grammar import Tokenizer

# Without these, the servers contact outside hosts, to report usage or to learn their own address.
OFFLINE = {
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUBOFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}
_ON_A_CPU = {
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "SGLANG_USE_CPU_ENGINE": "1",
    # SGLang then reserves no room for a turn, so a test can fill its cache.
    "SGLANG_CLIP_MAX_NEW_TOKENS_ESTIMATION": "1",
}
_CPU_FLAGS = {
    "vllm": f"""--tokenizer-mode kimi_k3 --enforce-eager --max-num-seqs 32 -cc.custom_ops='["none"]'
        --kv-cache-memory-bytes 100000000 --block-size 128 --num-gpu-blocks-override
        {CONTEXT // 128 + 1}""",
    "sglang": f"""--device cpu --attention-backend torch_native --max-running-requests 32
        --max-total-tokens {CONTEXT} --schedule-conservativeness 0.01""",
}
_ENTRY_POINTS = """
[vllm.platform_plugins]
cpu_stand_in = entry_points:vllm_platform
[sglang.srt.plugins]
cpu_stand_in = entry_points:sglang_plugin
"""
_START_SECONDS = 600


def documented_flags(name):
    """The flags of the command that docs/servers.md gives."""
    page = (ROOT / "docs/servers.md").read_text().replace("\\\n", "")
    return re.search(rf"^{name} serve path/to/kimi-k3 (.*)", page, re.MULTILINE)[1]


class Server:
    """`folder` gets the checkpoint and the log. The server's command is among `programs`."""

    def __init__(self, name, folder, tokenizer=None, programs=Path(sys.executable).parent):
        self.name, self.folder, self._program = name, folder, programs / name
        self.tokenizer = Tokenizer.from_pretrained(write_checkpoint(folder, tokenizer))
        self.plan(0)
        plugin = folder / "cpu_stand_in-0.dist-info"
        plugin.mkdir()
        (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: cpu-stand-in\nVersion: 0\n")
        (plugin / "entry_points.txt").write_text(_ENTRY_POINTS)

    def plan(self, script, token_limit="any"):
        """A script is ids, or text with its markers spelled out. A number is a seed alone."""
        if isinstance(script, str):
            script = self.tokenizer.encode_marked(script)
        script, seed = ([], script) if isinstance(script, int) else (script, 0)
        draft = self.folder / "plan.tmp"
        draft.write_text(json.dumps({"script": script, "seed": seed}))
        draft.replace(self.folder / f"{token_limit}.plan")

    @property
    def prompt(self):
        """The ids that the model last got."""
        return json.loads((self.folder / "prompt.json").read_text())

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @contextlib.contextmanager
    def started(self, flags=None, command="serve", **variables):
        """Gives the process, and ends it with all its children afterwards."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        common = f"--served-model-name k3 --load-format dummy --host 127.0.0.1 --port {port}"
        flags = documented_flags(self.name) if flags is None else flags
        words = [self._program, *command.split(), self.folder]
        words += shlex.split(f"{common} {_CPU_FLAGS[self.name]} {flags}")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("XTML_", "PYTHONDONTWRITEBYTECODE"))
        }
        own = {
            "PYTHONPATH": os.pathsep.join(map(str, (self.folder, Path(__file__).parent / "cpu"))),
            "HF_MODULES_CACHE": str(self.folder / "modules"),
        }
        with (self.folder / "log").open("w") as log:
            process = subprocess.Popen(
                words,
                cwd=ROOT,
                env=inherited | own | _ON_A_CPU | variables | OFFLINE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextlib.contextmanager
    def running(self, *args, **kwargs):
        with (
            self.started(*args, **kwargs) as process,
            httpx.Client(base_url=self.url, timeout=300, trust_env=False) as self.http,
        ):
            deadline = time.monotonic() + _START_SECONDS
            while not self._is_healthy():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{self.name} did not start:\n{self.log[-6000:]}")
                time.sleep(0.25)
            yield self

    def finish(self, *args, **kwargs):
        """The exit status of a command that ends by itself."""
        with self.started(*args, **kwargs) as process:
            return process.wait(_START_SECONDS)

    def _is_healthy(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def metric(self, name, label=""):
        """The sum of a metric's series that have `label` among their labels."""
        lines = self.http.get("/metrics", follow_redirects=True).text.splitlines()
        series = (line for line in lines if re.match(rf"{name}[{{ ]", line) and label in line)
        return sum(float(line.rpartition(" ")[2]) for line in series)
