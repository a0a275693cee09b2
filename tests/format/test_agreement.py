"""Lark is the oracle: every part of the library must read a definition as Lark does.

Turns and conversations are drawn at random, well formed or not. Lark parses each with the
definition as an ordinary grammar, and each part must reach the same verdict.
"""

import os
import random
import re

import lark
import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from tests import turns
from tests.engines import ENGINES, Judge
from tests.format.edits import HONOURED, edited, mutated
from tests.turns import CLOSE, END, INTEGER, OPEN, SEP, STRING, chat, members, tool
from xtml_grammar import (
    DefinitionError,
    RequestError,
    Tokenizer,
    chat_template,
    load_format,
    parse,
    parse_transcript,
    render,
    validate,
)
from xtml_grammar.backends.sampling import cursor

TOOLS = [tool("it's", members(**{"a'b": STRING, "n": INTEGER}))]
REQUEST = chat(tools=TOOLS)
TEXTS = ["", "low", "high", "LOW7", "lo", "12%", "1234%", "{}", "Hm.", "two words", "é<\n"]
THOROUGH = "XTML_FUZZ_SEEDS" in os.environ
SEEDS = int(os.environ.get("XTML_FUZZ_SEEDS", 100))


class StagedJudge(Judge):
    def __init__(self, request, **options):
        super().__init__(request, **options)
        self.engine, self.request, self.options = "staged", request, options

    def cursor(self):
        return cursor("staged", self.request, self.tokenizer, **self.options)


def judge_on(engine, request, **options):
    return (
        StagedJudge(request, **options) if engine == "staged" else Judge(request, engine, **options)
    )


class Case:
    """One definition, as a Format and as Lark's parser."""

    def __init__(self, source, folder, seed=0):
        (path := folder / "edited.lark").write_text(source)
        # Lark's time grows with the square of a text's length, so the wording is short.
        (profile := folder / "short.toml").write_text('extends = "k3"\noptions.effort.text = "{}"')
        self.format = load_format(path, profile)
        self.oracle = lark.Lark(source, lexer="dynamic_complete")
        self.random = random.Random(seed)
        self.tokenizer = Tokenizer.builtin(self.format)
        self.prefix = [*self.start(self.format.assistant), *self.start(self.format.channels[0])]

    def is_well_formed(self, text):
        try:
            self.oracle.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    def start(self, element, **holes):
        return [OPEN, *(text for text, _ in self.format.head(element, **holes)), SEP]

    def element(self, element, body, **holes):
        return [*self.start(element, **holes), *body, CLOSE, self.format.end_name(element), SEP]

    def text_for(self, body):
        """Mostly text that fits, so that a turn seldom has more than one fault."""
        fitting = [text for text in TEXTS if body.admits(text)]
        return self.random.choice(fitting if fitting and self.random.random() < 0.8 else TEXTS)

    def calls(self, count):
        format = self.format
        arguments = [
            *self.element(format.argument, ["x"], key="a'b", type=format.type_names["string"]),
            *self.element(format.argument, ["1"], key="n", type=format.type_names["number"]),
        ]
        calls = (
            self.element(format.call, arguments, tool="it's", index=str(n + 1))
            for n in range(count)
        )
        return [segment for call in calls for segment in call]

    def turn(self, channels):
        """A whole assistant message, perhaps with a channel missing or a tag as K3 writes it."""
        format, chance = self.format, self.random.random
        inside = []
        for channel in channels:
            # The request, not the model, decides whether there is reasoning.
            is_due = channel is channels[0] or channel.field == "reasoning_content"
            copies = 1 if is_due else self.random.choice([0, *[1] * 6, 2])
            for _ in range(copies):
                is_calls = channel.field == "tool_calls"
                count = self.random.choice([0, 1, 1, 2, 2, 3])
                body = self.calls(count) if is_calls else [self.text_for(channel.body)]
                inside += self.element(channel, body)
        segments = [*self.element(format.assistant, inside), END]
        if chance() < 0.3:
            usual = {format.end_name(e): e.tag for e in (*format.channels, format.call)}
            usual |= format.json_types | {format.equals: '="', format.quote: '"'}
            places = [
                n for n in range(segments.index(CLOSE), len(segments)) if segments[n] in usual
            ]
            place = self.random.choice(places)
            segments[place] = usual[segments[place]]
        return segments

    def conversation(self):
        """Messages, and the transcript that they stand for if the definition admits them."""
        format, random = self.format, self.random
        role, speaker = random.choice(list(format.roles.items()))
        name, said = random.choice([None, "Ann's"]), self.text_for(speaker.body)
        count = random.choice([0, 1, 1, 2, 3])
        function = {"name": "it's", "arguments": {"a'b": "x", "n": 1}}
        turn = {
            "role": "assistant",
            "tool_calls": [{"id": f"c{n}", "function": function} for n in range(count)],
        }
        inside = []
        for channel in format.channels:
            if channel.field == "tool_calls":
                body = self.calls(count)
            else:
                turn[channel.field] = self.text_for(channel.body)
                body = [turn[channel.field]]
            inside += self.element(channel, body) if any(body) or not channel.optional else []
        results = [self.text_for(format.result.body) for _ in range(count)]
        messages = [{"role": role, "name": name, "content": said}, turn]
        messages += (
            {"role": "tool", "tool_call_id": f"c{n}", "content": r} for n, r in enumerate(results)
        )
        kind, before, after = format.profile.options["effort"]
        written = [
            self.element(format.option, [before, "max", after], option=kind),
            self.element(speaker, [said], name=name),
            self.element(format.assistant, inside),
            *(
                self.element(format.result, [r], tool="it's", index=str(n + 1))
                for n, r in enumerate(results)
            ),
        ]
        loses_name = name and not speaker.name_attribute
        return messages, "?" if loses_name else "".join(turns.text(m) + END for m in written)

    def check_turns(self, count, engines):
        """Returns Lark's verdicts."""
        options = {"format": self.format, "allow_empty_response": True}
        judges = [judge_on(engine, REQUEST, **options) for engine in engines]
        verdicts = set()
        for _ in range(count):
            whole = self.turn(self.format.channels)
            output, text = whole[len(self.prefix) :], turns.text(whole)
            verdict = self.is_well_formed(text)
            assert (
                not parse(turns.text(output), REQUEST, format=self.format).problems
            ) == verdict, text
            assert (not validate(turns.text(output), REQUEST, **options)) == verdict, text
            assert (not parse_transcript(text, format=self.format).problems) == verdict, text
            for judge in judges:
                assert judge.accepts(output) == verdict, (judge.engine, text)
            verdicts.add(verdict)
        return verdicts

    def check_requests(self, count):
        """A request narrows the definition, and masks must narrow it as `validate` does."""
        choose = self.random.choice
        for _ in range(count):
            thinking = choose([True, False])
            request = REQUEST | {
                "thinking": {"type": "enabled" if thinking else "disabled"},
                "tool_choice": choose(["auto", "auto", "none", "required"]),
                "parallel_tool_calls": choose([True, False]),
                "response_format": choose([None, {"type": "json_object"}]),
            }
            options = {
                "format": self.format,
                "exact_index": choose([True, False]),
                "response_beside_calls": choose(["json_or_empty", "json", "text"]),
            }
            try:
                judge = judge_on(choose(["staged", "xgrammar"]), request, **options)
            except RequestError as refusal:
                assert "the definition" in refusal.reason
                continue
            for _ in range(8):
                whole = self.turn(self.format.turn_channels(thinking))
                output = whole[whole.index(SEP, whole.index(SEP) + 1) + 1 :]
                problems = validate(turns.text(output), request, **options)
                assert judge.accepts(output) == (not problems), (request, options, output, problems)

    def check_samples(self, count, engine, **options):
        judge = judge_on(engine, REQUEST, format=self.format, **options)
        for ids in judge.samples(count):
            output = self.tokenizer.decode(ids)
            assert self.is_well_formed(turns.text(self.prefix) + output), output
            assert validate(output, REQUEST, format=self.format, **options) == [], output

    def check_prompts(self, count):
        """Returns how many conversations were rendered."""
        template, rendered = chat_template(self.format), 0
        for _ in range(count):
            messages, plain = self.conversation()
            if not self.is_well_formed(plain):
                with pytest.raises(RequestError):
                    render({"messages": messages}, generation_prefix=False, format=self.format)
                with pytest.raises(TemplateError):
                    render_jinja_template([messages], chat_template=template)
                continue
            text = render({"messages": messages}, generation_prefix=False, format=self.format).text
            assert text == plain or self.is_well_formed(text), text
            assert render_jinja_template([messages], chat_template=template)[0] == [text]
            parsed = parse_transcript(text, format=self.format)
            assert parsed.problems == [], text
            for sent, read in zip(messages, parsed.messages, strict=True):
                texts = {k: v for k, v in sent.items() if v and not k.startswith("tool_call")}
                assert {key: read.get(key) for key in texts} == texts
            rendered += 1
        return rendered


@pytest.mark.parametrize("edit", HONOURED)
def test_every_part_follows_an_edit(edit, tmp_path):
    case = Case(edited(*HONOURED[edit]), tmp_path)
    engine = ENGINES[list(HONOURED).index(edit) % len(ENGINES)]
    assert case.check_turns(14, ["staged", *(ENGINES if THOROUGH else [engine])]) == {True, False}
    assert case.check_prompts(6)
    case.check_samples(2, "xgrammar", exact_index=True)
    case.check_samples(2, "staged")
    case.check_requests(2)


def test_a_mutated_definition_is_followed_or_refused(tmp_path):
    followed = 0
    for seed in range(SEEDS):
        source = mutated(random.Random(seed))
        try:
            case = Case(source, tmp_path, seed)
        except DefinitionError as refusal:
            line = re.match(r"line (\d+): \S", refusal.reason)
            assert line and int(line[1]) <= len(source.splitlines()), (seed, refusal)
            continue
        try:
            case.check_turns(8, ["staged", ENGINES[seed % len(ENGINES)]])
            case.check_prompts(3)
            case.check_samples(1, "staged")
            case.check_requests(1)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
        followed += 1
    assert SEEDS / 10 < followed < SEEDS / 2
