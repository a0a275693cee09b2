"""What a live server can't be brought to do at will: a matcher that breaks, or takes long."""

import logging
import time

import numpy as np
import pytest

from tests.data import generated_tokenizer
from tests.servers.chat import USER, WEATHER, named
from xtml_grammar import SetupError
from xtml_grammar.backends.servers.matchers import Matchers
from xtml_grammar.backends.servers.metrics import SLOW_STEP_SECONDS
from xtml_grammar.backends.servers.service import Opening, Service, read_chat
from xtml_grammar.backends.servers.tickets import Sampling


def ticket():
    body = {"messages": [USER], "tools": [WEATHER, named("clock")], "tool_choice": named("weather")}
    service = Service(generated_tokenizer(), None)
    return service.ticket(read_chat(body), Opening(True, None), Sampling())


@pytest.fixture
def counts():
    return []


@pytest.fixture
def matchers(counts):
    tokenizer, record = generated_tokenizer(), lambda *count: counts.append(count)
    return Matchers(Service(tokenizer, None), tokenizer.vocab_size, logging.getLogger(), record)


def test_only_what_shapes_the_grammar_travels():
    assert "city" in ticket() and len(ticket()) < 500
    assert not any(word in ticket() for word in (USER["content"], "The weather now.", "clock"))


def test_both_sides_need_the_same_options(matchers, monkeypatch):
    monkeypatch.setenv("XTML_OPTIONS", '{"exact": true}')
    with pytest.raises(SetupError, match="must be the same in every process"):
        matchers.start(ticket())


def test_a_matcher_that_breaks_fails_only_its_sequence(matchers, counts, caplog):
    constraint = matchers.start(ticket())
    constraint.request_id, too_narrow = "broken-one", np.zeros((1, 1), np.int32)
    constraint.fill(too_narrow, 0)
    assert constraint.failure and not constraint.accept(matchers.close_id)
    assert ("matcher_failures", "server", 1) in counts and "broken-one" in caplog.text
    assert constraint.restarted().accept(matchers.close_id)


def test_a_slow_step_is_counted_and_logged_once(matchers, counts, caplog):
    class SlowToken(int):
        def __eq__(self, other):
            time.sleep(SLOW_STEP_SECONDS)
            return super().__eq__(other)

        __hash__ = int.__hash__

    constraint = matchers.start(ticket())
    constraint.request_id = "slow-one"
    assert constraint.accept_prefix([SlowToken(ord("a"))] * 2) == 2
    assert counts.count(("slow_steps", "", 1)) == 2 and caplog.text.count("slow-one") == 1
