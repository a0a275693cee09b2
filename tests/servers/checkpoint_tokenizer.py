"""The test checkpoint's remote code: like K3's, a slow tiktoken class that renders chats itself."""

import tiktoken
from transformers import PreTrainedTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from xtml_grammar import Tokenizer, load_format, render

_SPELLING = bytes_to_unicode()
_BYTES = {character: byte for byte, character in _SPELLING.items()}


class RanksTokenizer(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "tiktoken.model"}  # noqa: RUF012

    def __init__(self, vocab_file, **kwargs):
        self.ours = Tokenizer.from_file(vocab_file)
        tokens, controls = self.ours.tokens, self.ours.control_tokens
        self.model = tiktoken.Encoding(
            "test",
            pat_str=load_format().profile.pattern,
            mergeable_ranks={token: i for i, token in enumerate(tokens[: -len(controls)])},
            special_tokens=controls,
        )
        self.pieces = ["".join(map(_SPELLING.get, token)) for token in tokens]
        self.ids = {piece: i for i, piece in enumerate(self.pieces)}
        super().__init__(**kwargs)

    def __deepcopy__(self, memo):
        return self

    @property
    def vocab_size(self):
        return len(self.pieces)

    def get_vocab(self):
        return dict(self.ids)

    def _tokenize(self, text, **kwargs):
        return [self.pieces[token] for token in self.ours.encode(text)]

    def _convert_token_to_id(self, token):
        return self.ids.get(token)

    def _convert_id_to_token(self, index):
        return self.pieces[index]

    def convert_tokens_to_string(self, tokens):
        return bytes(map(_BYTES.get, "".join(tokens))).decode(errors="replace")

    def apply_chat_template(
        self, conversation, tools=None, tokenize=False, add_generation_prompt=True, **kwargs
    ):
        assert all(message["role"] != "developer" for message in conversation), "unknown role"
        thinking = {name: kwargs.get(name) for name in ("thinking", "thinking_effort")}
        request = {"messages": conversation, "tools": tools, "chat_template_kwargs": thinking}
        if kwargs.get("tool_choice") in ("none", "required"):
            request["tool_choice"] = kwargs["tool_choice"]
        if kwargs.get("response_format", {}).get("type") != "structural_tag":
            request["response_format"] = kwargs.get("response_format")
        if (
            spec := (request.get("response_format") or {}).get("json_schema")
        ) and "schema" not in spec:
            # Stock vLLM renames this key. Its prompt gets the right size, and a wrong text.
            request["response_format"]["json_schema"] = {"name": spec["name"], "schema": spec}
        # The servers pick the effort, so this renderer must know every level of every model.
        format = load_format(profile="k3.1")
        prompt = render(request, format=format, generation_prefix=add_generation_prompt)
        return prompt.token_ids(self.ours) if tokenize else prompt.text
