"""Lark, reading the same definition, judges which envelopes are well formed."""

import random

import lark
import pytest

from tests.turns import CLOSE, END, OPEN, SEP, call, element, end, start, text
from xtml_grammar import StreamParser, load_format, parse, parse_transcript
from xtml_grammar.format.loader import packaged

ORDER = "think? response tools?"
SURE = 'sure: OPEN "sure" SEP ("low" | "high") close{"sure"}\n'
CRITIC = 'critic: OPEN "message" attribute{"role", "critic"} SEP /[a-z]+/ close{"message"} END\n'
LEADS = {f" {label}": f";{label}" for label in ("role", "tool", "index", "key", "type")}
# A change of the definition's text, more rules, and the matching change of an output's text.
EDITS = {
    "none": ("", "", "", {}),
    "one call": ("call+", "call", "", {}),
    "two or three calls": ("call+", "call~2..3", "", {}),
    "any calls": ("call+", "call*", "", {}),
    "required calls": (ORDER, "think? response tools", "", {}),
    "optional response": (ORDER, "think? response? tools?", "", {}),
    "non-empty response": ("content:           TEXT?", "content: TEXT", "", {}),
    "patterned reasoning": ("reasoning_content: TEXT?", "reasoning_content: /H[a-z.]*/", "", {}),
    "new channel": (ORDER, "think? response sure? tools?", SURE, {}),
    "type names": ('"string" | "number"', '"str" | "num"', "", {"string": "str", "number": "num"}),
    "end tags": ("CLOSE tag SEP", 'CLOSE "/" tag SEP', "", {CLOSE: CLOSE + "/"}),
    "attributes": ('" " label "=', '";" label ":', "", {'="': ':"'} | LEADS),
}
ABOUT_VALUES = {"invalid_json", "wrong_type_attribute", "repeated_argument", "repeated_key"}
CALL = call("find", {"query": "cats", "limit": 2})
SPARES = [*CALL, *start("message", role="assistant"), " ", "<|", "x" * 70, "&", "json", "0", "/"]


def edited(tmp_path, old, new, more=""):
    source = packaged("xtml.lark")
    assert old in source
    source = source.replace(old, new, 1) + more
    (tmp_path / "edited.lark").write_text(source)
    return source, load_format(tmp_path / "edited.lark")


def random_turn(rng, has_new_channel):
    segments = [rng.choice(["Hm.", "Hm.", "Hm.", "so", ""]), *end("think")]
    if rng.random() < 0.85:
        segments += element("response", rng.choice(["Hi", "Hi", ""]))
    if has_new_channel and rng.random() < 0.7:
        segments += element("sure", rng.choice(["low", "high", "lowest", ""]))
    if rng.random() < 0.7:
        segments += element("tools", *CALL * rng.choice([0, 1, 1, 2, 2, 4]))
    segments += end("message")
    for _ in range(rng.choice([0, 0, 1, 2])):
        at = rng.randrange(len(segments))
        segments[at : at + rng.choice([0, 1, 3])] = rng.choices(SPARES, k=rng.choice([0, 1, 1, 4]))
    return text(segments)


def is_accepted(judge, output):
    try:
        judge.parse(output)
    except lark.LarkError:
        return False
    return True


@pytest.mark.parametrize("name", EDITS)
def test_lark_agrees_on_which_envelopes_are_well_formed(name, tmp_path):
    old, new, more, spellings = EDITS[name]
    source, format = edited(tmp_path, old, new, more)
    judge, rng, verdicts = lark.Lark(source, start="assistant"), random.Random(name), set()
    for _ in range(300 if name == "none" else 80):
        prefix = text([*start("message", role="assistant"), *start("think")])
        output = random_turn(rng, bool(more)) + END
        for usual, spelled in spellings.items():
            prefix, output = prefix.replace(usual, spelled), output.replace(usual, spelled)
        problems = parse(output, format=format).problems
        stream = StreamParser(format=format)
        for character in output:
            stream.feed(character)
        stream.finish()
        assert stream.turn.problems == problems, output
        if ABOUT_VALUES.isdisjoint(problem.code for problem in problems):
            verdict = is_accepted(judge, prefix + output)
            assert verdict == (not problems), output
            assert verdict == (not parse_transcript(prefix + output, format=format).problems), (
                output
            )
            verdicts.add(verdict)
    assert verdicts == {True, False}


def test_renamed_types_keep_their_meaning(tmp_path):
    _, format = edited(tmp_path, *EDITS["type names"][:2])
    usual = text([*end("think"), *element("response"), *element("tools", *CALL), *end("message")])
    parsed = parse(usual.replace("string", "str").replace("number", "num"), format=format)
    assert (parsed.calls[0].values, parsed.problems) == ({"query": "cats", "limit": 2}, [])
    (problem,) = parse(usual.replace("string", "str"), format=format).problems
    assert (problem.code, problem.expected) == ("wrong_type_attribute", "num")


def test_a_providers_message_is_held_to_the_definition(tmp_path):
    _, format = edited(tmp_path, ORDER, "think? response sure tools", SURE)
    parsed = parse({"role": "assistant", "content": "Hi", "sure": "no"}, format=format)
    assert [problem.code for problem in parsed.problems] == ["bad_body", "missing_channel"]
    assert parsed.message["sure"] == "no"


def test_a_transcript_has_new_roles(tmp_path):
    _, format = edited(tmp_path, "| result)*", "| result | critic)*", CRITIC)
    message = f'{OPEN}message role="critic"{SEP}weak{text(end("message"))}{END}'
    parsed = parse_transcript(message, format=format)
    assert (parsed.messages, parsed.problems) == ([{"role": "critic", "content": "weak"}], [])
    (problem,) = parse_transcript(message.replace("weak", "Weak"), format=format).problems
    assert (problem.code, problem.position) == ("bad_body", message.index("weak"))
