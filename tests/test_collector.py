import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.turns import STRING, chat, members, tool, tool_request
from xtml_grammar import XtmlError, compile_request


def build(name):
    tools = [tool(f"t{n}", members(**{f"{name}{n}{k}": STRING for k in "abc"})) for n in range(300)]
    return compile_request(chat(tools=tools)).emit("ebnf")


def test_building_sets_off_hardly_any_collection():
    before = gc.get_stats()[0]["collections"]
    build("few")
    assert gc.get_stats()[0]["collections"] - before < 10


def test_the_collector_runs_again_after_errors_and_threads():
    with pytest.raises(XtmlError):
        compile_request(tool_request(members(["a"], a=False)))
    assert gc.isenabled()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(build, "wxyz"))
    assert gc.isenabled()


def test_a_collector_that_is_off_stays_off():
    gc.disable()
    try:
        build("off")
        assert not gc.isenabled()
    finally:
        gc.enable()
