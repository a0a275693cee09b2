"""Arguments in random orders, with repeats and gaps."""

import random

import pytest

from tests.engines import Judge
from tests.turns import INTEGER, argument, call, members, tool_request, turn


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("count", range(1, 10))
def test_each_comes_at_most_once_and_required_ones_must(count, is_open):
    rng, keys = random.Random(count), list("abcdefghi"[:count])
    required = rng.sample(keys, rng.randint(0, count)) if count <= 6 else keys
    schema = members(required, **dict.fromkeys(keys, INTEGER)) | {"additionalProperties": is_open}
    judge = Judge(tool_request(schema))
    assert not judge.relaxed("admits_invalid")
    for _ in range(40):
        given = [key for key in keys if rng.random() < (0.95 if key in required else 0.5)]
        given += rng.choice([[], [], ["z"], [rng.choice(keys)]])
        rng.shuffle(given)
        is_valid = len(set(given)) == len(given) and set(required) <= set(given)
        is_valid &= is_open or "z" not in given
        written = [segment for key in given for segment in argument(key, 1)]
        assert judge.accepts(turn(call("f", written))) == is_valid, given
