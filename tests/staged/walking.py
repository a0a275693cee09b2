"""Drives a staged matcher, and checks on the way that its masks agree with accept_token."""

import numpy

from tests import turns
from tests.data import generated_tokenizer
from xtml_grammar.backends import staged

ENGINES = ["llguidance", "xgrammar", "outlines"]


def mask_of(matcher):
    """A bool for each token."""
    bitmask = numpy.full((1, (matcher.vocab_size + 31) // 32), -1, numpy.int32)
    matcher.fill_next_token_bitmask(bitmask)
    return numpy.unpackbits(bitmask.view(numpy.uint8), bitorder="little").astype(bool)


def accepted_tokens(matcher):
    """A bool for each token, found by trying each."""
    accepted = numpy.zeros(len(mask_of(matcher)), bool)
    for token in range(matcher.vocab_size):
        if matcher.accept_token(token):
            accepted[token] = True
            # The engine may be asked only now, and it must agree.
            assert matcher.is_terminated() or token % 16 or mask_of(matcher).any()
            matcher.rollback()
    return accepted


def follows(matcher, ids):
    for token in ids:
        is_allowed = bool(mask_of(matcher)[token])
        assert matcher.accept_token(token) == is_allowed, token
        if not is_allowed:
            return False
    return True


def start(request, **settings):
    return staged.matcher(request, generated_tokenizer(), **settings)


def encode(segments):
    return turns.ids(segments, generated_tokenizer())


def admits(request, segments, **settings):
    """Whether a whole turn passes. The verdict must be the same with and without masks."""
    ids = encode(segments)
    verdict = follows(start(request, **settings), ids)
    assert all(map(start(request, **settings).accept_token, ids)) == verdict
    return verdict


def admits_call(parameters, arguments, **settings):
    turn = turns.turn(turns.call("f", arguments))
    return admits(turns.tool_request(parameters), turn, **settings)


def inside(parameters, key, kind="string", **settings):
    """A matcher at the start of an argument's value."""
    turn = turns.turn(turns.call("f", turns.raw_argument(key, kind, "\0")))
    matcher = start(turns.tool_request(parameters), **settings)
    assert follows(matcher, encode(turn[: turn.index("\0")]))
    return matcher
