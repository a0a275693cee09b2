"""vLLM in one process: its command line, HTTP app, AsyncLLM, Scheduler and grammar manager.

Only the workers are stood in for, and the sockets between the front end and the engine's core.
"""

import asyncio
from collections import defaultdict
from concurrent import futures
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_api_server_args
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.platforms import current_platform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine import EngineCoreOutputs, EngineCoreRequest
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import EngineCoreClient, _with_packed_prompt
from vllm.v1.executor import Executor
from vllm.v1.kv_cache_interface import (
    AttentionSpec,
    KVCacheConfig,
    KVCacheGroup,
    KVCacheLayerConfig,
)
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.structured_output import StructuredOutputManager

from tests.servers.harness import BaseCore, BaseServer
from tests.servers.model import Model, without

FLAGS = "--enable-auto-tool-choice --tool-call-parser xtml --reasoning-parser xtml"
TASKS = ("generate",)
BLOCK = 256

# Without a GPU, the CUDA wheel finds no device. No kernel runs here, so a name is enough.
current_platform.device_type = current_platform.device_type or "cpu"


class Server(BaseServer):
    def __init__(self, checkpoint, flags):
        super().__init__()
        self._line = f"--model {checkpoint} --served-model-name k3 --trust-remote-code {flags}"
        self._line += " --tokenizer-mode kimi_k3 --no-async-scheduling --no-enable-prefix-caching"
        self._line += " --max-num-seqs 256 --max-num-batched-tokens 16000000"
        args, config = self._configure("")
        self.model = Model(checkpoint)
        self.core = Core(config, self.model)
        with patch.object(EngineCoreClient, "make_async_mp_client", lambda **_: Link(self)):
            self.engine = AsyncLLM(config, Executor, log_stats=False)
        app = build_app(args, TASKS, config.model_config)
        self.portal.call(init_app_state, self.engine, app.state, args, TASKS)
        self.serve(app)

    def _configure(self, flags):
        args = make_arg_parser(FlexibleArgumentParser()).parse_args((self._line + flags).split())
        validate_api_server_args(args)
        return args, AsyncEngineArgs.from_cli_args(args).create_engine_config()

    def new_core(self, drafts=0, **settings):
        flags = f' --speculative-config {{"method":"ngram","num_speculative_tokens":{drafts}}}'
        return Core(self._configure(flags if drafts else "")[1], self.model, drafts, **settings)


class Link:
    """The front end's connection to the core, which it steps on its own event loop."""

    resources = SimpleNamespace(engine_dead=False, stop_requested=False)

    def __init__(self, server):
        self._server = server
        self._has_work = asyncio.Event()

    async def get_supported_tasks_async(self):
        return TASKS

    async def add_request_async(self, request):
        message = MsgpackEncoder().encode(_with_packed_prompt(request))
        if self._server.held is not None:
            self._server.held.append(message)
        else:
            self._server.core.add(message)
            self._has_work.set()

    async def abort_requests_async(self, request_ids):
        self._server.core.scheduler.finish_requests(request_ids, RequestStatus.FINISHED_ABORTED)

    async def get_output_async(self):
        while not self._server.core.is_busy:
            self._has_work.clear()
            await self._has_work.wait()
        await asyncio.sleep(0)
        steps = range(self._server.model.tokens_per_step)
        return EngineCoreOutputs(outputs=[out for _ in steps for out in self._server.core.step()])

    def shutdown(self, timeout=None):
        pass


class Core(BaseCore):
    """The calls of `EngineCore.step`, in its order. `batch` holds back the first step."""

    def __init__(self, config, model, drafts=0, cache_tokens=16_000_000, batch=0):
        self._model, self._drafts, self._batch = model, drafts, batch
        blocks = config.cache_config.num_gpu_blocks = cache_tokens // BLOCK + 1
        config.cache_config.block_size = BLOCK
        spec = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float32)
        layer = KVCacheLayerConfig(FullAttentionManager.config(), spec)
        cache = KVCacheConfig(blocks, [], [KVCacheGroup.from_layers({"layer": layer})])
        self.grammars = StructuredOutputManager(config)
        self.scheduler = Scheduler(config, cache, self.grammars, BLOCK)
        self._decoder = MsgpackDecoder(EngineCoreRequest)
        self._writers = {}
        self.grammars.accept_tokens = partial(self.timed, self.grammars.accept_tokens)
        self.tokenizer = self.grammars.tokenizer
        self.preemptions = 0

    @property
    def is_busy(self):
        return self.scheduler.has_requests()

    def add(self, message, name=None):
        sent = self._decoder.decode(message)
        sent.request_id = name or sent.request_id
        request = Request.from_engine_core_request(sent, None)
        self._writers[request.request_id] = self._model.begin(request.prompt_token_ids)
        self.grammars.grammar_init(request)
        self.scheduler.add_request(request)
        return request

    def drop(self, requests):
        """Abort requests that wait for a grammar. Finish and count the compilations begun."""
        pending = [request.structured_output_request._grammar for request in requests]
        names = [request.request_id for request in requests]
        self.scheduler.finish_requests(names, RequestStatus.FINISHED_ABORTED)
        begun = [f for f in pending if not (isinstance(f, futures.Future) and f.cancel())]
        futures.wait([f for f in begun if isinstance(f, futures.Future)])
        return len(begun)

    def walk(self, ticket, tokens, mask):
        """One turn on the grammar manager alone."""
        grammar = self.grammars._get_backend("xtml").compile_grammar(None, ticket)
        for token in tokens:
            grammar.fill_bitmask(mask, 0)
            assert grammar.accept_tokens("", [token])

    def admit(self):
        """vLLM's scheduler looks at each grammar when it plans a step."""

    def is_ready(self, request):
        wanted = request.structured_output_request
        return not wanted or wanted.is_grammar_ready

    def step(self):
        if not self.is_busy:
            return []
        if self._batch and sum(map(self.is_ready, self.scheduler.requests.values())) < self._batch:
            return []
        self._batch = self.grammar_seconds = 0
        plan = self.scheduler.schedule()
        names = list(plan.num_scheduled_tokens)
        self.largest_batch = max(self.largest_batch, len(names))
        self.preemptions += len(plan.preempted_req_ids or ())
        for name in plan.finished_req_ids:
            self._writers.pop(name, None)
        masked = self.timed(self.scheduler.get_grammar_bitmask, plan)
        masks = defaultdict(lambda: [None] * (self._drafts + 1))
        if masked:
            owners = masked.structured_output_request_ids
            rows = masked.grammar_bitmask.reshape(len(owners), self._drafts + 1, -1)
            masks.update(zip(owners, rows, strict=True))
        drafts = plan.scheduled_spec_decode_tokens
        sampled = [self._sample(name, drafts.get(name, ()), masks[name]) for name in names]
        result = ModelRunnerOutput(
            req_ids=names,
            sampled_token_ids=sampled,
        )
        outputs = self.scheduler.update_from_output(plan, result)
        if self._drafts:
            guesses = [self._writers[name].draft(self._drafts) for name in names]
            self.scheduler.update_draft_token_ids(DraftTokenIds(names, guesses))
        return outputs[0].outputs if outputs else []

    def _sample(self, name, draft, masks):
        """As the workers' sampler does, with what it applies after the grammar's mask."""
        request, writer = self.scheduler.requests[name], self._writers[name]
        params = request.sampling_params
        if request.is_prefill_chunk:
            return []
        if params.thinking_token_budget == len(writer.output):
            writer.output.append(self._model.close_id)
            return writer.output[-1:]

        def banned(mask):
            if len(writer.output) >= params.min_tokens:
                return ()
            stops = params.all_stop_token_ids
            return stops if mask is None or without(mask, stops).any() else ()

        return writer.verify(draft, masks, banned)
