"""One of two scheduler ranks, which agree on what is ready through SGLang's GrammarManager.

It records every mask. Rank 1 forgets all that is cached before each step.
"""

import hashlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

from tests.servers.chat import ANSWER, CLOCK, USER, WEATHER
from tests.servers.sglang_harness import FLAGS, Server
from xtml_grammar import clear_caches


def main(checkpoint, folder, rank):
    server = Server(checkpoint, FLAGS)
    from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    core = server.new_core(
        group=SimpleNamespace(world_size=2, first_rank=0, is_first_rank=not rank)
    )
    nothing = {"type": "object", "required": ["a"], "properties": {"a": False}}
    bodies = [
        {"tools": [WEATHER, CLOCK], "tool_choice": "required"},
        {"tools": [CLOCK, WEATHER], "response_format": ANSWER, "min_tokens": 20},
        {"response_format": ANSWER},
    ] * 2
    bodies.insert(
        3, {"response_format": ANSWER | {"json_schema": {"name": "a", "schema": nothing}}}
    )
    server.model.plan(lambda number, _: number)
    requests = []
    for body in bodies:
        chat = ChatCompletionRequest(model="k3", messages=[USER], **body)
        prepared, _ = server.http.app.state.openai_serving_chat._convert_to_internal_request(chat)
        requests.append(core.add(server.engine.message(prepared)))
    masks = []
    while core.is_busy:
        if rank:
            clear_caches()
        core.step()
        if core.masks is not None:
            masks.append(hashlib.sha256(core.masks).hexdigest())
    endings = [request.finished_reason.to_json()["type"] for request in requests]
    Path(folder, f"{rank}.json").write_text(json.dumps({"masks": masks, "endings": endings}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
