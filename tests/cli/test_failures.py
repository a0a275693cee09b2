"""A run that fails never looks like a verdict, and shows no traceback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from tests.turns import TOOLS, call, chat, text, turn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")
LINE = json.dumps({"request": chat(tools=TOOLS), "output": text(turn(call("find")))}) + "\n"
XTML = [sys.executable, "-m", "xtml_grammar"]


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(LINE * 50)
    return path


@pytest.mark.parametrize("command", ["validate", "parse"])
def test_a_closed_pipe(log, command):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*XTML, command, log], stdout=writing, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 141 and "Error" not in done.stderr
    assert subprocess.run([*XTML, command, log], stdout=writing, stderr=writing).returncode == 141
    os.close(writing)


@pytest.mark.parametrize("flags", [(), ("--report", "/dev/full"), ("--html", "/dev/full")])
def test_a_full_disk(log, flags):
    with open(os.devnull if flags else "/dev/full", "w") as output:
        command = [*XTML, "validate", log, "--show", "0", *flags]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    place = "/dev/full" if flags else "output"
    assert (done.returncode, done.stderr) == (2, f"xtml: {place}: No space left on device\n")


@pytest.fixture
def running():
    """A run whose workers have started, and which waits for more lines."""
    command = [*XTML, "validate", "-", "--lines", "--jobs", "2", "--show", "0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A background job ignores Ctrl-C, and its children would inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        command, **pipes, text=True, start_new_session=True, preexec_fn=heeding
    )
    # It reads no further than a few batches ahead of its workers' results.
    process.stdin.write((LINE[:-1] + " " * 20_000 + "\n") * 1000)
    process.stdin.flush()
    yield process
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_ctrl_c(running):
    os.killpg(running.pid, signal.SIGINT)
    assert running.communicate(timeout=60) == ("", "") and running.returncode == 130


def test_a_killed_worker(running):
    workers = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text().split()
    for worker in workers:
        with suppress(ProcessLookupError):
            os.kill(int(worker), signal.SIGKILL)
    _, error = running.communicate(LINE * 5000, timeout=60)
    assert running.returncode == 2 and "was killed" in error and "Traceback" not in error


def test_a_script_needs_no_main_guard_to_use_workers(log, tmp_path):
    log.write_text(LINE * 4500)
    # The second log has rows that no other process can unpickle.
    (script := tmp_path / "script.py").write_text(f"""
import json, xtml_grammar
class Row(dict): pass
logs = {{"file": {str(log)!r}, "rows": [Row(json.loads({LINE!r}))] * 9}}
print(xtml_grammar.validate_log(logs, jobs=2).summary)
""")
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=variables)
    assert (done.stdout, done.stderr) == ("4,509 lines: 0 valid, 4,509 invalid, 0 unusable\n", "")


def test_workers_end_with_their_parent(running):
    running.kill()
    # The pipes close only when every process that holds them has ended.
    assert running.communicate(timeout=60) == ("", "")
