"""What the flags and the operator's options do to a server. Each case needs a fresh process."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers.conftest import INSTALLED
from xtml_grammar import SetupError, load_format
from xtml_grammar.backends.servers import operator_settings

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
assert post(turn(None, "An answer inside think"), tools=[WEATHER]).status_code == 200
assert not server.model.was_barred
"""
    result = start(checkpoint, STOCK_FLAGS, then, XTML_OPTIONS="not read")
    assert result.returncode == 0, result.stderr


def test_the_entry_point_loads_no_compiler():
    code = f"import sys, xtml_grammar.backends.{INSTALLED}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xtml_grammar.compiler", "xtml_grammar.parser", "lark", "torch"} & set(modules)


def test_operators_options_and_defaults_apply(checkpoint, tmp_path):
    then = """
post(turn(None, "Hello", "Oslo"))
assert server.model.was_barred, "a request without tools has no grammar"

lenient = WEATHER | {"function": WEATHER["function"] | {"strict": False}}
post(turn(None, "", "Oslo").replace("city", "town"), tools=[lenient])
assert server.model.was_barred, "the server's strict level is not honoured"

reply = post(turn(None, "", "Oslo", "Bergen", "Bodø"), tools=[WEATHER]).json()
assert len(reply["choices"][0]["message"]["tool_calls"]) == 2, "the definition does not apply"

post(turn("Hm", "Hello"), reasoning_effort="medium", chat_template_kwargs={"thinking": True})
assert "medium" in server.model.tokenizer.decode(server.model.prompt), "the profile does not apply"

parameters = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
refusal = post(0, tools=[{"type": "function", "function": {"name": "f", "parameters": parameters}}])
assert refusal.status_code == 400 and "be enforced exactly" in refusal.text, refusal.text
"""
    definition = tmp_path / "two-calls.lark"
    definition.write_text(load_format().source.replace("call+", "call~1..2"))
    options = {"definition": str(definition), "profile": "k3.1", "always_constrain": True}
    environment = {"XTML_OPTIONS": json.dumps(options | {"exact": True})}
    flags = FLAGS + ' --default-chat-template-kwargs {"thinking":false}'
    if INSTALLED == "vllm":
        flags += " --tool-strict-level parameter"
    result = start(checkpoint, flags, then, SGLANG_TOOL_STRICT_LEVEL="2", **environment)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("model_type", "level"), [("kimi_k31", "medium"), ("kimi_k3", "high")])
def test_the_models_type_picks_the_profile(model_type, level):
    assert operator_settings().format(model_type).profile.efforts["medium"] == level


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_one_flag_alone_stops_the_server(checkpoint, flag):
    result = start(checkpoint, FLAGS.replace(f"{flag} xtml", f"{flag} kimi_k3"))
    assert result.returncode and "invalid setup: flags: pass" in result.stderr


def test_a_wrong_option_stops_the_server(checkpoint):
    result = start(checkpoint, FLAGS, XTML_OPTIONS='{"exacct": true}')
    assert result.returncode and "XTML_OPTIONS.exacct: is no option" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"exact": 1}',
        '{"start": "after_think"}',
        '{"profile": 3}',
        '{"always_constrain": 1}',
    ],
)
def test_wrong_options_name_the_variable(monkeypatch, text):
    monkeypatch.setenv("XTML_OPTIONS", text)
    with pytest.raises(SetupError, match="XTML_OPTIONS"):
        operator_settings()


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
