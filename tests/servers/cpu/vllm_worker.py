"""vLLM's CPU worker with the scripted model, and the kernels of its runner in plain torch.

The model reads only positions, so the kernels for inputs, attention and its cache do nothing.
"""

import torch
from scripted_model import ScriptedModel, Sequence, apply_mask
from vllm import _cpu_ops
from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    def load_model(self, *args, **kwargs):
        super().load_model(*args, **kwargs)
        runner, width = self.model_runner, self.model_config.get_hidden_size()
        self._model = ScriptedModel(self.model_config.model)
        self._sequences = {}
        runner.model.forward = lambda input_ids, positions, **_: torch.zeros(len(positions), width)
        self._runners_add, runner.add_requests = runner.add_requests, self._add
        self._runners_sample, runner.sample = runner.sample, self._sample

    def _add(self, step):
        self._runners_add(step)
        for new in step.scheduled_new_reqs:
            slot = self.model_runner.req_states.req_id_to_index[new.req_id]
            prompt = new.prefill_token_ids[: new.prompt_len]
            self._sequences[slot] = self._model.begin(prompt, new.sampling_params.max_tokens)

    def _sample(self, hidden_states, batch, grammar):
        slots = batch.expanded_idx_mapping.tolist()
        sequences = [self._sequences.get(slot, Sequence([], 0, 0)) for slot in slots]
        logits = self._model.logits(sequences, batch.positions[batch.logits_indices].tolist())
        if grammar:
            _mask(logits.numpy(), batch, grammar)
        self.model_runner.model.compute_logits = lambda *_: logits
        return self._runners_sample(hidden_states, batch, None)


def _mask(logits, batch, grammar):
    """Each request has the same number of masks, and uses as many as it has rows of logits."""
    names, starts = grammar.structured_output_request_ids, batch.cu_num_logits.tolist()
    masks = grammar.grammar_bitmask.reshape(len(names), -1, grammar.grammar_bitmask.shape[1])
    for name, own_masks in zip(names, masks, strict=True):
        place = batch.req_ids.index(name)
        for row, words in zip(logits[starts[place] : starts[place + 1]], own_masks, strict=False):
            apply_mask(row, words)


def _kernel(function):
    setattr(_cpu_ops, function.__name__, function)


def _spans(slots, starts):
    """Each request's place in the batch, its slot in the runner's state, and its tokens' range."""
    bounds = starts.tolist()
    return [(at, slot, bounds[at], bounds[at + 1]) for at, slot in enumerate(slots.tolist())]


for _idle in (
    "cpu_attn_get_scheduler_metadata",
    "gather_block_table_cpu",
    "compute_slot_mapping_cpu",
    "prepare_prefill_inputs_cpu",
):
    setattr(_cpu_ops, _idle, lambda *args, **kwargs: None)
torch.ops._C.init_cpu_memory_env = lambda nodes: None


@_kernel
def prepare_pos_seq_lens_cpu(slots, starts, computed, positions, lengths):
    done, all_positions, all_lengths = computed.tolist(), positions.numpy(), lengths.numpy()
    all_lengths[:] = 0
    for at, slot, start, end in _spans(slots, starts):
        all_lengths[at] = done[slot] + end - start
        all_positions[start:end] = range(done[slot], all_lengths[at])


@_kernel
def combine_sampled_and_draft_tokens_cpu(inputs, slots, last_sampled, starts, *_):
    """Gives the place of each request's last token."""
    return starts[1 : len(slots) + 1].long() - 1


@_kernel
def post_update_cpu(slots, computed, last, _, sampled, counts, rejected, starts, tokens, lengths):
    computed, last, tokens, lengths = (t.numpy() for t in (computed, last, tokens, lengths))
    sampled, counts = sampled.tolist(), counts.tolist()
    for at, slot, start, end in _spans(slots, starts):
        if slot >= 0:
            computed[slot] += end - start
            if counts[at]:
                last[slot] = tokens[slot, lengths[slot]] = sampled[at][0]
                lengths[slot] += 1


@_kernel
def gumbel_sample_cpu(logits, *_):
    """The model's logits hold the noise already."""
    return torch.from_numpy(logits.numpy().argmax(axis=1))


@_kernel
def apply_logit_bias_cpu(logits, slots, positions, *tables):
    """Of all that this kernel does, the tests need `min_tokens`."""
    least_lengths, stop_counts, keeps_last, stops, checks_last = tables[-5:]
    for row, slot, position in zip(logits, slots.tolist(), positions.tolist(), strict=True):
        if position + 1 < least_lengths[slot]:
            barred = stops[slot, : stop_counts[slot]].long()
            before, row[barred] = row[barred], -torch.inf
            if checks_last and keeps_last[slot] and row.max() == -torch.inf:
                row[barred] = before
