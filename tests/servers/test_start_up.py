"""What the flags, the operator's options and another version do to a server."""

import asyncio
import json
import subprocess
import sys
from importlib.metadata import requires, version

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.servers.conftest import INSTALLED
from tests.servers.live import Server, documented_flags
from xtml_grammar import SetupError
from xtml_grammar.backends.servers import hooks, operator_settings, trial


def test_one_line_says_what_runs(server):
    (line,) = (
        line for line in server.log.splitlines() if "xtml-grammar 0" in line and " on " in line
    )
    versions = f"xtml-grammar {version('xtml-grammar')} on {INSTALLED} {version(INSTALLED)}"
    assert (
        f"{versions}: profile k3, staged matcher with llguidance and xgrammar, options {{}}" in line
    )
    assert "is untested" not in server.log


def test_one_flag_alone_stops_the_server_before_it_loads_weights(tmp_path):
    server = Server(INSTALLED, tmp_path)
    flags = documented_flags(INSTALLED).replace("--reasoning-parser xtml", "")
    assert server.finish(flags) and "invalid setup: flags: pass" in server.log.splitlines()[-1]
    assert "load weight" not in server.log.lower() and "load model" not in server.log.lower()


def test_the_entry_point_loads_no_compiler():
    code = f"import sys, xtml_grammar.backends.{INSTALLED}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"xtml_grammar.compiler", "xtml_grammar.parser", "lark", "torch"} & set(modules)


@pytest.mark.parametrize("target", ["json.JSONDecoder.gone", "json.gone.decode", "gone.function"])
def test_a_hook_that_has_moved_is_named(target):
    with pytest.raises(SetupError, match=f"{target}: .* has moved"):
        hooks.hook(target)(print)


def run_trial(server, **changes):
    async def post(path, body):
        reply = server.http.post(path, json=body | {"model": "k3"} | changes).raise_for_status()
        return None if body.get("stream") else reply.json()

    server.plan("Hm")
    asyncio.run(trial.run(INSTALLED, post))


def test_a_hook_that_no_request_reaches_is_named(server, monkeypatch):
    monkeypatch.setattr(hooks, "unreached", set())
    run_trial(server)
    monkeypatch.setattr("colorsys.hsv_to_rgb", print)
    hooks.hook("colorsys.hsv_to_rgb")(print)
    with pytest.raises(SetupError, match=r"no longer calls colorsys\.hsv_to_rgb"):
        run_trial(server)


def test_a_trial_without_its_grammar_is_noticed(server, monkeypatch):
    monkeypatch.setattr(hooks, "unreached", set())
    with pytest.raises(SetupError, match="ran without its grammar"):
        run_trial(server, thinking=None, response_format=None)


@pytest.mark.parametrize(("model_type", "level"), [("kimi_k31", "medium"), ("kimi_k3", "high")])
def test_the_models_type_picks_the_profile(model_type, level):
    assert operator_settings().format(model_type).profile.efforts["medium"] == level


WRONG_OPTIONS = [
    *({"exacct": True}, {"exact": 1}, {"start": "after_think"}),
    *({"profile": 3}, {"always_constrain": 1}, {"engine": "steam"}, []),
]


@pytest.mark.parametrize("text", ["{", *map(json.dumps, WRONG_OPTIONS)])
def test_wrong_options_name_the_variable(monkeypatch, text):
    monkeypatch.setenv("XTML_OPTIONS", text)
    with pytest.raises(SetupError, match="XTML_OPTIONS"):
        operator_settings()


def test_our_requirements_admit_the_servers_pins():
    listed = map(Requirement, requires("xtml-grammar"))
    ours = {canonicalize_name(r.name): r for r in listed if not r.marker}
    for theirs in map(Requirement, requires(INSTALLED)):
        if shared := ours.get(canonicalize_name(theirs.name)):
            pins = [bound.version for bound in theirs.specifier if bound.operator == "=="]
            assert all(pin in shared.specifier for pin in pins), theirs
    assert "lark" in ours and not {"torch", "xgrammar", "transformers"} & set(ours)
