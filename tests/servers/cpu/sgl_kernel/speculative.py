"""The kernels for a tree of n-gram drafts, in plain torch. Each writes into its arguments."""

import torch


def reconstruct_indices_from_tree_mask(
    tree_mask, lengths, positions, indices, children, siblings, batch_size, width
):
    from sglang.srt.speculative.ngram_worker import _derive_tree_links

    depths = tree_mask.view(batch_size, width, width).tril(-1).sum(-1)
    positions[:] = (lengths[:, None] + depths).flatten()
    indices[:] = torch.arange(batch_size * width).view(batch_size, width)
    children[:], siblings[:] = _derive_tree_links(tree_mask.numpy(), batch_size, width)


def verify_tree_greedy_cpu(
    predicts,
    accept_index,
    accept_token_num,
    candidates,
    retrive_index,
    retrive_next_token,
    retrive_next_sibling,
    target_predict,
):
    """Follow each tree down, as long as a child holds the token that the model wants next."""
    for row, wanted in enumerate(target_predict.view(candidates.shape).tolist()):
        path, node = [0], int(retrive_next_token[row, 0])
        while node >= 0 and len(path) < accept_index.shape[1]:
            if candidates[row, node] == wanted[path[-1]]:
                path.append(node)
                node = int(retrive_next_token[row, node])
            else:
                node = int(retrive_next_sibling[row, node])
        accept_token_num[row] = len(path) - 1
        for depth, node in enumerate(path):
            accept_index[row, depth] = retrive_index[row, node]
            predicts[retrive_index[row, node]] = wanted[node]


def assign_extend_cache_locs_cpu(requests, table, starts, ends, slots, _):
    spans = zip(requests.tolist(), starts.tolist(), ends.tolist(), strict=True)
    found = torch.cat([table[request, start:end] for request, start, end in spans])
    slots[: len(found)] = found


def assign_req_to_token_pool_cpu(requests, table, starts, ends, slots, _):
    for request, start, end in zip(requests.tolist(), starts.tolist(), ends.tolist(), strict=True):
        table[request, start:end], slots = slots[: end - start], slots[end - start :]


def fill_accept_out_cache_loc_cpu(accepted, slots, accepted_slots):
    kept = slots[accepted[accepted >= 0].long()]
    accepted_slots[: len(kept)] = kept


def copy_all_layer_kv_cache_cpu(*args):
    """The scripted model has nothing in its cache."""
