"""Puts the scripted model in the place of SGLang's Llama, in the scheduler's process."""

from functools import cache, wraps

from scripted_model import ScriptedModel
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.models.llama import LlamaForCausalLM
from sglang.srt.runtime_context import get_model

_new_batch = ForwardBatch.init_new
_sequences = {}


@cache
def _model():
    return ScriptedModel(get_model().model_path)


def _with_sequences(batch, *args, **kwargs):
    for request in batch.reqs:
        if not hasattr(request, "sequence"):
            limit = request.sampling_params.max_new_tokens
            request.sequence = _model().begin(request.origin_input_ids, limit)
        _sequences[request.rid] = request.sequence
    made = _new_batch(batch, *args, **kwargs)
    made.rids = [request.rid for request in batch.reqs]
    return made


@wraps(LlamaForCausalLM.forward)
def _forward(llama, input_ids, positions, batch, *args, **kwargs):
    # With drafts, each request has several rows of logits. Otherwise only its last token has one.
    if not batch.forward_mode.is_target_verify():
        positions = batch.seq_lens - 1
    rows = len(positions) // len(batch.rids)
    sequences = [_sequences[name] for name in batch.rids for _ in range(rows)]
    return LogitsProcessorOutput(_model().logits(sequences, positions.tolist()))


ForwardBatch.init_new = staticmethod(_with_sequences)
LlamaForCausalLM.forward = _forward
