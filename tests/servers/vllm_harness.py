"""vLLM's own command line, HTTP app, renderer, grammar manager and detokenizer, in process."""

import asyncio

import msgspec
from fastapi.testclient import TestClient
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_api_server_args
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.outputs import CompletionOutput, RequestOutput
from vllm.platforms import current_platform
from vllm.renderers import renderer_from_config
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine.detokenizer import IncrementalDetokenizer
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from tests.servers.model import Model

FLAGS = "--enable-auto-tool-choice --tool-call-parser xtml --reasoning-parser xtml"
TASKS = ("generate",)

# Without a GPU, the CUDA wheel finds no device. No kernel runs here, so a name is enough.
current_platform.device_type = current_platform.device_type or "cpu"


class Server:
    def __init__(self, checkpoint, flags):
        line = f"--model {checkpoint} --served-model-name k3 --trust-remote-code {flags}"
        line += " --tokenizer-mode kimi_k3"
        args = make_arg_parser(FlexibleArgumentParser()).parse_args(line.split())
        validate_api_server_args(args)
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config()
        self.model = Model(checkpoint)
        self.engine = Engine(config, self.model)
        app = build_app(args, TASKS, config.model_config)
        asyncio.run(init_app_state(self.engine, app.state, args, TASKS))
        self.http = TestClient(app)


class Engine:
    """The scheduler's loop for one request at a time."""

    errored = False

    def __init__(self, config, model):
        self.vllm_config, self.model_config, self.model = config, config.model_config, model
        self.renderer = renderer_from_config(config)
        self.input_processor = InputProcessor(config, self.renderer)
        self.grammars = StructuredOutputManager(config)

    def check_admission(self, *args, **kwargs):
        pass

    async def is_tracing_enabled(self):
        return False

    async def generate(self, prompt, params, request_id, **kwargs):
        core = self.input_processor.process_inputs(request_id, prompt, params, TASKS)
        core.reasoning_ended = kwargs.get("reasoning_ended")
        core.reasoning_parser_kwargs = kwargs.get("reasoning_parser_kwargs")
        # As on its way to the engine's process.
        sent = msgspec.msgpack.encode(core.sampling_params)
        core.sampling_params = msgspec.msgpack.decode(sent, type=type(params))
        self.model.prompt = core.prompt_token_ids
        request = Request.from_engine_core_request(core, None)
        self.grammars.grammar_init(request)
        while request.use_structured_output and request.structured_output_request.grammar is None:
            await asyncio.sleep(0.001)
        detokenizer = IncrementalDetokenizer.from_new_request(self.renderer.tokenizer, core)
        streams = params.output_kind.name == "DELTA"
        reason = None
        while reason is None:
            ids = self._step(request)
            reason = request.get_finished_reason()
            reason = None if reason is None else str(reason)
            if detokenizer.update(ids, reason == "stop"):
                reason = "stop"
            if streams or reason:
                text = detokenizer.get_next_output_text(bool(reason), streams)
                ids = ids if streams else list(request.output_token_ids)
                output = CompletionOutput(0, text, ids, None, None, finish_reason=reason)
                yield RequestOutput(
                    request_id, None, self.model.prompt, None, [output], bool(reason)
                )

    def _step(self, request):
        ids = []
        while len(ids) < self.model.tokens_per_step and not request.is_finished():
            mask = None
            if request.use_structured_output:
                name = request.request_id
                mask = self.grammars.grammar_bitmask({name: request}, [name], {})[0].tobytes()
            ids.append(self.model.next_token(mask, request.num_output_tokens))
            request.append_output_token_ids(ids[-1])
            assert self.grammars.accept_tokens(request, ids[-1:])
            check_stop(request, self.model_config.max_model_len)
        return ids
