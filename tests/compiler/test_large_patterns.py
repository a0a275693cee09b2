"""Patterns that are cut into several rules, judged by the masks on real tokens."""

import ipaddress
import random
import re

import pytest

from tests.engines import ValueJudge

# Each part, with strings that it matches.
PARTS = {
    "[a-z]+": ["about", "x"],
    "[A-Za-z0-9]{1,4}": ["Item", "b2"],
    "(?:[a-z]{2}:){1,3}": ["ab:", "ab:cd:ef:"],
    "(?:[a-z]*@)?": ["", "user@", "@"],
    "(?:/[a-z.]*|-)": ["/api.json", "/", "-"],
    "(?:[a-z]|%[0-9]{2})*": ["", "the%20end"],
    "[:.]?": ["", ":", "."],
    "#": ["#"],
}


def mutated(value, rng):
    place = rng.randrange(len(value) + 1)
    return value[:place] + rng.choice(["", *":/@.#%a1"]) + value[place + rng.randrange(2) :]


@pytest.mark.parametrize("seed", range(6))
def test_masks_agree_with_re(seed, k3):
    rng = random.Random(seed)
    parts = rng.choices(list(PARTS), k=12)
    pattern = "".join(parts)
    judge = ValueJudge({"type": "string", "pattern": f"^{pattern}$"}, tokenizer=k3)
    assert not judge.judge.relaxations
    for _ in range(10):
        valid = "".join(rng.choice(PARTS[part]) for part in parts)
        for value in (valid, mutated(valid, rng)):
            assert judge.verdicts(value) == {bool(re.fullmatch(pattern, value))}, value


def test_addresses_inside_a_uri(k3):
    def is_address(text):
        try:
            return "%" not in text and bool(ipaddress.IPv6Address(text))
        except ValueError:
            return False

    rng, judge = random.Random(0), ValueJudge({"type": "string", "format": "uri"}, tokenizer=k3)
    for address in ("::1", "face:b00c::dead:beef", "1:2:3:4:5:6:7:8", "::ffff:10.0.0.255") * 10:
        for host in (address, mutated(address, rng)):
            assert judge.verdicts(f"ssh://git@[{host}]:22/a?b#c") == {is_address(host)}, host


@pytest.mark.parametrize(
    ("value", "is_valid"),
    [("a:", True), ("a:/", True), ("a:?", True), ("a:/b//c?d/", True), ("a:b%2", False)],
)
def test_paths_of_a_uri(value, is_valid):
    assert ValueJudge({"type": "string", "format": "uri"}).verdicts(value) == {is_valid}
