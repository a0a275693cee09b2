"""Compares whole masks with what an engine accepts, and with judges that know no grammar."""

import codecs

from tests.data import generated_tokenizer
from tests.engines import Judge
from xtml_grammar.backends import llguidance, xgrammar
from xtml_grammar.backends.sampling import allowed_tokens

TOKENIZER = generated_tokenizer()
ORDINARY = [token for token in range(TOKENIZER.vocab_size) if token not in TOKENIZER.control_ids]


def is_utf8_so_far(data):
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return not data.endswith(tuple(bytes([0xED, second]) for second in range(0xA0, 0xC0)))


def masks_along(request, ids, engine, first):
    """From the token `first` on: the ids so far, the masked tokens, and the accepted tokens."""
    judge = Judge(request, engine, TOKENIZER)
    cursor = judge.cursor()
    matcher = {"xgrammar": xgrammar, "llguidance": llguidance}[engine].matcher(
        judge.grammar, TOKENIZER
    )
    for position, token in enumerate(ids[:-1]):
        mask = cursor.bitmask()
        if position >= first:
            accepted = {other for other in ORDINARY if _accepts(matcher, other)}
            yield ids[:position], set(allowed_tokens(mask)) - TOKENIZER.control_ids, accepted
        assert cursor.accept(token)
        (matcher.accept_token if engine == "xgrammar" else matcher.consume_token)(token)


def _accepts(matcher, token):
    if not hasattr(matcher, "accept_token"):
        return matcher.validate_tokens([token]) == 1
    if is_accepted := matcher.accept_token(token):
        matcher.rollback(1)
    return is_accepted
