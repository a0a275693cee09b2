"""SGLang's own command line, HTTP app, handlers, sampling parameters and grammars, in process."""

import argparse
import contextlib
from concurrent.futures import Future
from types import SimpleNamespace

import torch
from fastapi.testclient import TestClient

from tests.servers.model import Model

FLAGS = "--tool-call-parser xtml --reasoning-parser xtml"

try:
    import torchvision  # noqa: F401
except RuntimeError:
    # Beside a CPU build of torch, its CUDA build imports only once these operators have names.
    for operator in ("nms", "qnms"):
        with contextlib.suppress(RuntimeError):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor"
            )


class Server:
    def __init__(self, checkpoint, flags):
        from sglang.srt.plugins import load_plugins

        load_plugins()
        from sglang.srt import runtime_context
        from sglang.srt.server_args import ServerArgs

        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        line = f"--model-path {checkpoint} --served-model-name k3 --trust-remote-code {flags}"
        args = ServerArgs.from_cli_args(parser.parse_args([*line.split(), "--device", "cpu"]))
        runtime_context.publish(args, role="tokenizer")

        from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
        from sglang.srt.entrypoints.http_server import app
        from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
        from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
        from sglang.srt.parser.template_manager import TemplateManager

        self.model = Model(checkpoint)
        self.engine = Engine(args, self.model)
        templates = TemplateManager()
        templates.initialize_templates(self.engine, str(checkpoint))
        app.state.openai_serving_chat = OpenAIServingChat(self.engine, templates)
        app.state.openai_serving_responses = OpenAIServingResponses(self.engine, templates)
        app.state.anthropic_serving = AnthropicServing(app.state.openai_serving_chat)
        self.http = TestClient(app)


class Engine:
    """The tokenizer manager and the scheduler's loop, for one request at a time."""

    served_model_name, processor, num_reserved_tokens = "k3", None, 0
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, args, model):
        from sglang.srt.configs.model_config import ModelConfig
        from sglang.srt.constrained.base_grammar_backend import create_grammar_backend
        from sglang.srt.hf_transformers.tokenizer import get_tokenizer
        from sglang.srt.parser.reasoning_parser import ReasoningParser
        from sglang.srt.runtime_context import get_context

        self.server_args, self.model, self.model_path = args, model, args.model_path
        self.config_value = get_context().config_leaf
        self.model_config = config = ModelConfig.from_server_args(args)
        self.tokenizer = get_tokenizer(args.model_path, trust_remote_code=True)
        detector = ReasoningParser(self.config_value("reasoning_parser")).detector
        self.grammars = create_grammar_backend(
            args,
            self.tokenizer,
            config.vocab_size,
            config.hf_eos_token_id,
            detector.get_think_end_token_ids(self.tokenizer),
        )

    def create_abort_task(self, request):
        return None

    async def generate_request(self, request, raw_request=None):
        from sglang.srt.managers.req import Req
        from sglang.srt.runtime_context import get_serving
        from sglang.srt.sampling.sampling_params import SamplingParams

        params = SamplingParams(**{"max_new_tokens": None} | request.sampling_params)
        params.max_new_tokens = params.max_new_tokens or 20_000
        params.normalize(self.tokenizer)
        params.verify(self.model_config.vocab_size)
        self.model.prompt = list(request.input_ids)
        running = Req(
            "rid",
            "",
            request.input_ids,
            params,
            eos_token_ids=self.model_config.hf_eos_token_id,
            vocab_size=self.model_config.vocab_size,
        )
        running.tokenizer = self.tokenizer
        grammar = self._grammar(params, request.require_reasoning)
        while not running.finished():
            sent = len(running.output_ids) if get_serving().incremental_streaming_output else 0
            self._step(running, grammar)
            if request.stream or running.finished():
                ids = list(running.output_ids)[sent if request.stream else 0 :]
                meta = {
                    "id": "rid",
                    "weight_version": "0",
                    "prompt_tokens": len(request.input_ids),
                    "completion_tokens": len(running.output_ids),
                    "finish_reason": running.finished_reason and running.finished_reason.to_json(),
                }
                yield {
                    "text": self.model.tokenizer.decode(ids),
                    "output_ids": ids,
                    "meta_info": meta,
                }

    def _grammar(self, params, require_reasoning):
        kinds = {
            "json": params.json_schema,
            "regex": params.regex,
            "full_assistant_ebnf" if params.ebnf_full_assistant else "ebnf": params.ebnf,
            "structural_tag": params.structural_tag,
        }
        key = next((key for key in kinds.items() if key[1] is not None), None)
        if key is None:
            return None
        grammar, _ = self.grammars.get_cached_or_future_value(key, require_reasoning)
        return grammar.result() if isinstance(grammar, Future) else grammar

    def _step(self, running, grammar):
        for _ in range(self.model.tokens_per_step):
            mask = None
            if grammar:
                mask = torch.full(
                    (1, -(-self.model_config.vocab_size // 32)), -1, dtype=torch.int32
                )
                grammar.fill_vocab_mask(mask, 0)
                mask = mask.numpy().tobytes()
            token = self.model.next_token(mask, len(running.output_ids))
            running.output_ids.append(token)
            if grammar:
                grammar.accept_token(token)
            running.update_finish_state()
            if running.finished():
                return
