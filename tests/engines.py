"""Runs turns on the real engines."""

from tests import turns
from xtml_grammar import Tokenizer, compile_request
from xtml_grammar.backends import registry, sampling

# By the name of each engine's folder.
TARGETS = {
    listing.folder: registry.engine_class(name).target for name, listing in registry.ENGINES.items()
}
ENGINES = list(TARGETS)
CONTEXT_FREE = [engine for engine in ENGINES if engine != "outlines"]


class Judge:
    """One request's grammar on one engine."""

    def __init__(self, request, engine="xgrammar", tokenizer=None, bare=False, **options):
        self.engine = engine
        tokenizer = None if engine == "llamacpp" else tokenizer  # its model has the built-in one
        self.tokenizer = tokenizer or Tokenizer.builtin(options.get("format"))
        self.grammar = compile_request(
            request, tokenizer=None if bare else self.tokenizer, **options
        )
        # Every open object has the note on repeated keys, which excuses no wrong value.
        found = self.grammar.relaxations_for(TARGETS[engine])
        self.relaxations = [r for r in found if r.keyword != "undeclared_keys"]

    def relaxed(self, effect):
        return {
            relaxation.keyword for relaxation in self.relaxations if relaxation.effect == effect
        }

    def cursor(self):
        if self.engine == "llamacpp":
            from tests import libllama  # the other engines need none of its libraries

            return libllama.Cursor(self.grammar, self.tokenizer)
        return sampling.cursor(self.engine, self.grammar, self.tokenizer)

    def accepts_ids(self, ids):
        """Also checks that masks agree with what the engine accepts."""
        cursor = self.cursor()
        for token in ids:
            is_allowed = sampling.is_allowed(cursor.bitmask(), token)
            if self.engine == "llguidance" and not is_allowed:
                return False  # its masks also hold a model to one tokenization of forced text
            assert cursor.accept(token) == is_allowed, self.tokenizer.decode([token])
            if not is_allowed:
                return False
        return True

    def accepts(self, segments):
        return self.accepts_ids(turns.ids(segments, self.tokenizer))

    def samples(self, count):
        sampler = sampling.Sampler(self.grammar, self.tokenizer)
        return [sampler.walk(self.cursor(), seed) for seed in range(count)]


class ValueJudge:
    """One schema in each place where a value can stand: a raw argument, nested JSON, an answer."""

    def __init__(self, schema, engine="xgrammar", tokenizer=None, **options):
        parameters = turns.members(bare=schema, nested={"type": "array", "items": schema})
        request = turns.answer_request(schema, tools=[turns.tool("f", parameters)])
        self.request = request
        self.judge = Judge(request, engine, tokenizer, **options)

    def verdicts(self, value):
        outputs = [
            turns.turn(turns.call("f", {"bare": value})),
            turns.turn(turns.call("f", {"nested": [value]}, compact=True)),
            turns.turn(response=turns.dump(value)),
        ]
        return set(map(self.judge.accepts, outputs))
