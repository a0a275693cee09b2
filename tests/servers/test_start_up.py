"""What the flags and the operator's options do to a server. Each case needs a fresh process."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.conftest import INSTALLED
from xtml_grammar import SetupError
from xtml_grammar.backends.servers.service import operator_options

FLAGS = importlib.import_module(f"tests.servers.{INSTALLED}_harness").FLAGS
STOCK_FLAGS = FLAGS.replace("xtml", "kimi_k3")
START = f"""
import sys
from tests.servers.{INSTALLED}_harness import Server
from tests.servers.chat import *
from tests.servers.turns import turn

server = Server(sys.argv[1], " ".join(sys.argv[2:]))

def post(script, **fields):
    server.model.plan(script)
    body = dict(model="k3", messages=[USER], **fields)
    return server.http.post("/v1/chat/completions", json=body)
"""


def start(checkpoint, flags, then="", **environment):
    command = [sys.executable, "-c", START + then, checkpoint, *flags.split()]
    root = Path(__file__).parents[2]
    return subprocess.run(
        command, cwd=root, env=os.environ | environment, capture_output=True, text=True
    )


def test_nothing_changes_without_the_flags(checkpoint):
    then = f"""
assert "xtml_grammar.backends.{INSTALLED}" in sys.modules
assert "xtml_grammar.backends.{INSTALLED}.activation" not in sys.modules
assert post(turn(None, "An answer inside think")).status_code == 200
assert not server.model.was_barred
"""
    result = start(checkpoint, STOCK_FLAGS, then, XTML_OPTIONS="not read")
    assert result.returncode == 0, result.stderr


def test_the_entry_point_loads_no_compiler():
    code = f"import sys, xtml_grammar.backends.{INSTALLED}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xtml_grammar.compiler", "xtml_grammar.parser", "lark", "torch"} & set(modules)


def test_operators_options_and_defaults_apply(checkpoint):
    then = """
tokenizer = server.model.tokenizer
spelled = tokenizer.encode("Write <|close|>response<|sep|>")
message = post(spelled + tokenizer.encode_marked(turn(None, ""))).json()["choices"][0]["message"]
assert message["content"] == "Write <|close|>response<|sep|>", message

parameters = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
refusal = post(0, tools=[{"type": "function", "function": {"name": "f", "parameters": parameters}}])
assert refusal.status_code == 400 and "be enforced exactly" in refusal.text, refusal.text
"""
    flags = FLAGS + ' --default-chat-template-kwargs {"thinking":false}'
    result = start(checkpoint, flags, then, XTML_OPTIONS='{"spelled_markers": true, "exact": true}')
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_one_flag_alone_stops_the_server(checkpoint, flag):
    result = start(checkpoint, FLAGS.replace(f"{flag} xtml", f"{flag} kimi_k3"))
    assert result.returncode and "invalid setup: flags: pass" in result.stderr


def test_a_wrong_option_stops_the_server(checkpoint):
    result = start(checkpoint, FLAGS, XTML_OPTIONS='{"exacct": true}')
    assert result.returncode and "XTML_OPTIONS.exacct: is no option" in result.stderr


@pytest.mark.parametrize("text", ["{", "[]", '{"exact": 1}', '{"start": "after_think"}'])
def test_wrong_options_name_the_variable(monkeypatch, text):
    monkeypatch.setenv("XTML_OPTIONS", text)
    with pytest.raises(SetupError, match="XTML_OPTIONS"):
        operator_options()


def test_another_version_stops_the_server_only_with_the_flags(checkpoint, tmp_path):
    record = tmp_path / f"{INSTALLED}-9.9.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {INSTALLED}\nVersion: 9.9.0\n")
    result = start(checkpoint, FLAGS, PYTHONPATH=str(tmp_path))
    assert result.returncode and "and 9.9.0 is installed" in result.stderr.splitlines()[-1]
    result = start(checkpoint, STOCK_FLAGS, PYTHONPATH=str(tmp_path))
    assert result.returncode == 0, result.stderr


def test_our_requirements_admit_the_servers_pins():
    from importlib.metadata import requires

    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    ours = {
        canonicalize_name(r.name): r
        for r in map(Requirement, requires("xtml-grammar"))
        if not r.marker
    }
    for theirs in map(Requirement, requires(INSTALLED)):
        if shared := ours.get(canonicalize_name(theirs.name)):
            pins = [bound.version for bound in theirs.specifier if bound.operator == "=="]
            assert all(pin in shared.specifier for pin in pins), theirs
    assert "lark" in ours and not {"torch", "xgrammar", "transformers"} & set(ours)
