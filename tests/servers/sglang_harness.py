"""SGLang in one process: its command line, HTTP app, GrammarManager, requests and batch masks.

The workers are stood in for, and so are the loops of the tokenizer manager and the scheduler.
"""

import argparse
import asyncio
import contextlib
import itertools
import pickle
from concurrent import futures
from types import SimpleNamespace

import torch

from tests.servers.harness import BaseCore, BaseServer
from tests.servers.model import Model

FLAGS = "--tool-call-parser xtml --reasoning-parser xtml"
ALONE = SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True)

try:
    import torchvision  # noqa: F401
except RuntimeError:
    # Beside a CPU build of torch, its CUDA build imports only once these operators have names.
    for operator in ("nms", "qnms"):
        with contextlib.suppress(RuntimeError):
            torch.library.define(
                f"torchvision::{operator}", "(Tensor a, Tensor b, float c) -> Tensor"
            )


class Server(BaseServer):
    def __init__(self, checkpoint, flags):
        super().__init__()
        from sglang.srt.plugins import load_plugins

        load_plugins()
        from sglang.srt import runtime_context
        from sglang.srt.server_args import ServerArgs

        parser = argparse.ArgumentParser()
        ServerArgs.add_cli_args(parser)
        line = f"--model-path {checkpoint} --served-model-name k3 --trust-remote-code {flags}"
        args = ServerArgs.from_cli_args(parser.parse_args([*line.split(), "--device", "cpu"]))
        runtime_context.publish(args, role="scheduler", ranks=runtime_context.SpawnRanks(0))

        from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
        from sglang.srt.entrypoints.http_server import app
        from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
        from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
        from sglang.srt.parser.template_manager import TemplateManager

        self.model = Model(checkpoint)
        self.engine = Link(self, args)
        self.core = self.new_core()
        templates = TemplateManager()
        templates.initialize_templates(self.engine, str(checkpoint))
        app.state.openai_serving_chat = OpenAIServingChat(self.engine, templates)
        app.state.openai_serving_responses = OpenAIServingResponses(self.engine, templates)
        app.state.anthropic_serving = AnthropicServing(app.state.openai_serving_chat)
        self.serve(app)

    def new_core(self, **settings):
        return Core(self.engine, self.model, **settings)


class Link:
    """The tokenizer manager's part: it sends requests to the core, and steps it."""

    served_model_name, processor, num_reserved_tokens = "k3", None, 0
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, server, args):
        from sglang.srt.configs.model_config import ModelConfig
        from sglang.srt.hf_transformers.tokenizer import get_tokenizer
        from sglang.srt.parser.reasoning_parser import ReasoningParser
        from sglang.srt.runtime_context import get_context

        self._server, self.server_args, self.model_path = server, args, args.model_path
        self.config_value = get_context().config_leaf
        self.model_config = ModelConfig.from_server_args(args)
        self.tokenizer = get_tokenizer(args.model_path, trust_remote_code=True)
        detector = ReasoningParser(self.config_value("reasoning_parser")).detector
        self.model_config.think_end_ids = detector.get_think_end_token_ids(self.tokenizer)
        self._numbers = itertools.count()

    def create_abort_task(self, request):
        return None

    def message(self, request):
        from sglang.srt.sampling.sampling_params import SamplingParams

        params = SamplingParams(**{"max_new_tokens": None} | request.sampling_params)
        params.max_new_tokens = params.max_new_tokens or 20_000
        params.normalize(self.tokenizer)
        params.verify(self.model_config.vocab_size)
        name = f"rid{next(self._numbers)}"
        return pickle.dumps((name, request.input_ids, params, request.require_reasoning))

    async def generate_request(self, request, raw_request=None):
        if self._server.held is not None:
            self._server.held.append(self.message(request))
            await asyncio.Future()
        core = self._server.core
        choices = [
            core.add(self.message(request)) for _ in range(request.sampling_params.get("n", 1))
        ]
        waiting, sent = dict(enumerate(choices)), [0] * len(choices)
        try:
            while waiting:
                for _ in range(self._server.model.tokens_per_step):
                    core.step()
                await asyncio.sleep(0)
                for index, running in list(waiting.items()):
                    if running.finished():
                        del waiting[index]
                    if request.stream and (
                        running.finished() or len(running.output_ids) > sent[index]
                    ):
                        yield self._event(running, sent[index], True) | {"index": index}
                        sent[index] = len(running.output_ids)
        finally:
            for running in waiting.values():
                core.abort(running)
        if not request.stream:
            events = [self._event(running, 0, False) for running in choices]
            yield events if len(events) > 1 else events[0]

    def _event(self, running, sent, streams):
        from fastapi import HTTPException
        from sglang.srt.runtime_context import get_serving

        finish = running.finished_reason and running.finished_reason.to_json()
        if finish and finish.get("status_code") and not streams:
            raise HTTPException(finish["status_code"], finish["message"])
        ids = list(running.output_ids_through_stop)
        meta = {
            "id": "rid",
            "weight_version": "0",
            "prompt_tokens": len(running.origin_input_ids),
            "completion_tokens": len(ids),
            "finish_reason": finish,
        }
        ids = ids[sent if get_serving().incremental_streaming_output else 0 :]
        text = self._server.model.tokenizer.decode(ids)
        return {"text": text, "output_ids": ids, "meta_info": meta}


class Core(BaseCore):
    """The scheduler's calls into its grammar code. `batch` holds back the first step."""

    def __init__(self, link, model, drafts=0, batch=0, group=ALONE):
        from sglang.srt.constrained.grammar_manager import GrammarManager
        from sglang.srt.managers.scheduler_components import request_list

        self._link, self._model, self._drafts, self._batch = link, model, drafts, batch
        self._vocab_size = link.model_config.vocab_size
        scheduler = SimpleNamespace(
            server_args=link.server_args,
            tokenizer=link.tokenizer,
            model_config=link.model_config,
            dp_tp_group=group,
            dp_tp_cpu_group=None,
            pp_group=None,
        )
        self.grammars = GrammarManager(scheduler)
        self.running = request_list.IndexedReqList(request_list.ListKind.WAITING, abort=None)
        self._lists = request_list
        self._writers = {}
        self.tokenizer = link.tokenizer
        self.masks = None

    @property
    def is_busy(self):
        return bool(self._writers)

    def add(self, message, name=None):
        from sglang.srt.managers.req import Req

        own_name, prompt, params, require_reasoning = pickle.loads(message)
        name = name or own_name
        request = Req(
            name,
            "",
            prompt,
            params,
            eos_token_ids=self._link.model_config.hf_eos_token_id,
            vocab_size=self._vocab_size,
            require_reasoning=require_reasoning,
        )
        request.tokenizer = self._link.tokenizer
        self._writers[name] = self._model.begin(prompt)
        if not self.grammars.process_req_with_grammar(request):
            self._lists.move([request], self.running)
        return request

    def abort(self, request):
        from sglang.srt.managers.io_struct import AbortReq

        if request.owner_list is self.running:
            request.set_finish_with_abort("Aborted by AbortReq.")
        else:
            self.grammars.grammar_queue.abort(AbortReq(rid=request.rid))

    def drop(self, requests):
        """Abort requests that wait for a grammar. Finish and count the compilations begun."""
        begun = [request.grammar for request in requests if not request.grammar.cancel()]
        for request in requests:
            self.abort(request)
        futures.wait(begun)
        return len(begun)

    def walk(self, ticket, tokens, mask):
        """One turn on the grammar backend and its cache alone."""
        backend, key = self.grammars.grammar_backend, ("full_assistant_ebnf", ticket)
        grammar = backend._init_value_dispatch(key, True)
        backend.set_cache(key, grammar.copy())
        for token in tokens:
            grammar.fill_vocab_mask(mask, 0)
            grammar.accept_token(token)

    def admit(self):
        if self.grammars.has_waiting_grammars():
            self._lists.move(self.grammars.get_ready_grammar_requests(), self.running)

    def is_ready(self, request):
        return request.owner_list is self.running

    def step(self):
        from sglang.srt.managers.scheduler_components import batch_result_processor as results
        from sglang.srt.sampling.penalties import _stop_token_ids

        self.admit()
        requests = list(self.running)
        if not requests or len(requests) < self._batch:
            return
        self._batch = self.grammar_seconds = 0
        self.largest_batch = max(self.largest_batch, len(requests))
        drafts = [self._draft(request) for request in requests]
        for request, draft, masks in zip(
            requests, drafts, self._masks(requests, drafts), strict=True
        ):
            writer = self._writers[request.rid]

            def banned(mask, request=request, writer=writer):
                is_early = len(writer.output) < request.sampling_params.min_new_tokens
                return _stop_token_ids(request, self._vocab_size) if is_early else ()

            masks = masks if request.grammar else [None] * (self._drafts + 1)
            # SGLang runs an aborted request for one token, and discards it.
            tokens = [0] if request.to_finish else writer.verify(draft, masks, banned)
            if request.grammar:
                accept = results.SchedulerBatchResultProcessor._accept_grammar_tokens
                tokens, _ = self.timed(accept, None, request, tokens)
            request.output_ids.extend(tokens)
            request.update_finish_state(len(tokens))
            if request.finished():
                self.running._leave([request])
                del self._writers[request.rid]

    def _draft(self, request):
        draft = self._writers[request.rid].draft(self._drafts) if self._drafts else []
        return draft + [0] * (self._drafts - len(draft))

    def _masks(self, requests, drafts):
        """The rows of each request: one, or one for each node of its chain of drafts."""
        from sglang.srt.sampling import grammar_mask

        grammars = [request.grammar for request in requests]
        if not any(grammars):
            return grammars
        shared = {"vocab_size": self._vocab_size, "device": "cpu"}
        if self._drafts:
            children = torch.tensor([[*range(1, self._drafts + 1), -1]] * len(requests))
            tokens = torch.tensor([[0, *draft] for draft in drafts])
            tree = SimpleNamespace(
                resolve=lambda: (children, torch.full_like(children, -1), tokens)
            )
            built = self.timed(
                grammar_mask.build_verify_grammar_mask, grammars=grammars, tree=tree, **shared
            )
        else:
            built = self.timed(grammar_mask.build_grammar_mask, grammars, **shared)
        self.masks = built.vocab_mask.numpy().reshape(len(requests), self._drafts + 1, -1)
        return self.masks
