"""Seeded setups that combine the engines' features, each with a small trace on which the pool runs out."""

import itertools
import math
import random

from .goldens import ID_TOKENS

_WINDOWS = {"gpt-oss-120b": (1, 128), "gemma-3-27b": (6, 1024)}  # the groups with a window, and its tokens
_STATES = {"qwen3-next-80b": (3, 576), "nemotron-h-8b": (6, 1088)}  # the recurrent groups, and the widened block


def draw_vllm(seed, with_cpu_tier):
    rng = random.Random(seed)
    is_short = rng.random() < 0.3  # short prompts let decoding alone use up a small budget
    rows, block_size = _rows(rng, is_short), 16 if is_short else rng.choice([16, 16, 64, 128])
    blocks = _tight_pool_tokens(rng, rows) // block_size + 1
    setup = {
        "capacity": f"{blocks}blocks",
        "block_size": block_size,
        "max_num_batched_tokens": rng.choice([12, 17, 32] if is_short else [128, 257, 512, 1000, 4096]),
    } | _vllm_scheduler(rng, thresholds=[0, 0, 8] if is_short else [0, 0, 100, 512])
    if rng.random() < 0.5:
        setup["speculative"] = _speculation(rng)
    if with_cpu_tier:
        chunk_blocks = rng.choice([1, 1, 2, 4])
        setup |= {
            "cpu_capacity": f"{int(blocks * rng.choice([0.5, 1.5, 4])) // chunk_blocks * chunk_blocks}blocks",
            "cpu_policy": rng.choice(["lru", "vllm-arc"]),
            "cpu_chunk_blocks": chunk_blocks,
            "cpu_store_threshold": rng.choice([0, 0, 2]),
            "cpu_prompts_only": rng.random() < 0.5,
            "transfer_steps": rng.choice([0, 1, 3, 8]),
        }
    return rows, setup


def draw_vllm_groups(seed, with_speculation):
    """A model with sliding windows or recurrent layers. The seeds take the four models in turn."""
    rng = random.Random(seed)
    model = [*_WINDOWS, *_STATES][seed % 4]
    block_size = _STATES[model][1] if model in _STATES else rng.choice([16, 64, 64, 128])
    rows = _rows(rng, is_short=False) if model == "gpt-oss-120b" else _long_rows(rng, block_size)
    setup = {
        "model": model,
        "mode": "sequential" if rng.random() < 0.15 and not with_speculation else "serving",
        "block_size": 64 if model in _STATES else block_size,
        "max_num_batched_tokens": rng.choice([257, 512, 1000, 2048, 2500, 8192]),
        "prefix_cache_retention_interval": rng.choice([0, 0, "all", block_size * rng.choice([1, 2, 3, 5])]),
        "prefill_checkpoint": rng.random() < 0.6,
    }
    if setup["mode"] == "serving":
        setup |= _vllm_scheduler(rng, thresholds=[0, 0, 0, 300, 1200])
    setup["capacity"] = f"{math.ceil(_least_blocks(rows, setup, block_size) * rng.choice([1, 1, 1.3, 2, 4]))}blocks"
    if with_speculation:
        setup["speculative"] = _speculation(rng)
        if model in _STATES:  # the recorder has no drafter for these models
            setup |= {"speculative": setup["speculative"].replace("eagle", "ngram"), "async_scheduling": False}
            setup["capacity"] = f"{int(setup['capacity'].removesuffix('blocks')) + 5 * _STATES[model][0]}blocks"
    return rows, setup


def draw_sglang(seed):
    rng = random.Random(seed)
    rows = _rows(rng, is_short=rng.random() < 0.3)
    return rows, {
        "engine": "sglang",
        "capacity": f"{_tight_pool_tokens(rng, rows)}blocks",
        "policy": rng.choice(["lru", "lru", "lfu", "fifo", "mru", "filo", "slru"]),
        "scheduling_policy": rng.choice(["fcfs", "lpm"]),
        "max_num_batched_tokens": rng.choice([257, 512, 1000, 4096]),
        "max_num_seqs": rng.choice([3, 8, 32]),
        "schedule_conservativeness": rng.choice([0.05, 0.3, 1.0]),
        "async_scheduling": rng.random() < 0.6,
    }


def _vllm_scheduler(rng, thresholds):
    setup = {
        "max_num_seqs": rng.choice([3, 8, 12]),
        "watermark": rng.choice([0, 0, 0.02, 0.1]),
        "long_prefill_token_threshold": rng.choice(thresholds),
        "reserve_full_isl": rng.random() < 0.5,
        "async_scheduling": rng.random() < 0.75,
        "async_scheduling_depth": rng.choice([2, 2, 3, 4]),
        "stop_tokens": rng.random() < 0.5,
    }
    order = rng.choice(["fcfs", "priority", "window"])
    if order != "window":
        return setup | {"scheduling_policy": order}
    return setup | {
        "cache_aware_admission_window": rng.choice([2, 4, 32]),
        "cache_aware_admission_threshold": rng.choice([0, 0.5, 0.9]),
    }


def _speculation(rng):
    method, tokens = rng.choice(["eagle", "ngram"]), rng.randint(1, 5)
    return f"method={method}:tokens={tokens}:accepted={rng.randint(0, tokens)}"


def _least_blocks(rows, setup, block_size):
    """The smallest pool with which vLLM starts: room for one request of the greatest length in every group."""
    longest = max(row["input_length"] + row["output_length"] for row in rows) + 64
    if setup["model"] in _STATES:
        groups, blocks = _STATES[setup["model"]][0], 2 + setup["prefill_checkpoint"]
    else:
        groups, window = _WINDOWS[setup["model"]]
        in_flight = setup["async_scheduling_depth"] if setup.get("async_scheduling") else 1
        blocks = math.ceil(min(window - 1 + in_flight * setup["max_num_batched_tokens"], longest) / block_size) + 1
    return math.ceil(longest / block_size) + groups * blocks + 1


def _tight_pool_tokens(rng, rows):
    longest = max(row["input_length"] + row["output_length"] for row in rows)
    return int((longest + 64) * rng.choice([1, 1.1, 1.3, 1.7]))


def _rows(rng, is_short):
    """Bursts of prompts that repeat, extend and fork one another. Many end on a block's edge, or one token past it."""
    rows, new_ids, now_ms = [], itertools.count(), 0
    for _ in range(60):
        earlier = rng.choice(rows[-12:]) if rows and rng.random() < 0.8 else {"hash_ids": [], "input_length": 0}
        ids, tokens = earlier["hash_ids"], earlier["input_length"]
        is_new = not ids or rng.random() < 0.6
        if is_new and is_short:
            ids, tokens = [next(new_ids)], rng.choice([1, 16, 17, 33, 64, 65, rng.randint(1, 130)])
        elif is_new:
            ids = ids[: min(tokens // ID_TOKENS, rng.randint(1, 3))] + [next(new_ids) for _ in range(rng.randint(1, 2))]
            tokens = (len(ids) - 1) * ID_TOKENS + rng.choice([512, 512, 511, 257, 129, 128, 1, rng.randint(1, 512)])
        output_tokens = rng.choice([1, 2, 3, 17, rng.randint(1, 60), rng.randint(60, 200), rng.randint(60, 200)])
        row = {"timestamp": now_ms, "input_length": tokens, "output_length": output_tokens, "hash_ids": ids}
        rows.append(row | {"priority": rng.randrange(3)})
        now_ms += rng.choice([0, 0, 0, 10, 20, 40, rng.randrange(600), rng.randrange(3000)])
    return rows


def _long_rows(rng, block_size):
    """Conversations of several wide blocks. Prompts and answers often end at a block's edge, or a token from it."""
    rows, new_ids, now_ms = [], itertools.count(), 0
    for _ in range(60):
        earlier = rng.choice(rows[-8:]) if rows and rng.random() < 0.9 else {"hash_ids": [], "input_length": 0}
        ids, tokens = earlier["hash_ids"], earlier["input_length"]
        if not ids or rng.random() < 0.75:
            kept = tokens // ID_TOKENS if tokens < 5000 and rng.random() < 0.7 else rng.randint(0, tokens // ID_TOKENS)
            ids = ids[: min(kept, 10)]
            tokens = len(ids) * ID_TOKENS + rng.choice([512, 1024, rng.randint(1, 1500)])
            if rng.random() < 0.5:
                tokens = (tokens // block_size + 1) * block_size + rng.choice([0, 0, 1, -1, -20])
            ids = ids + [next(new_ids) for _ in range(math.ceil(tokens / ID_TOKENS) - len(ids))]
        output_tokens = rng.choice([1, 2, 3, 21, 22, rng.randint(1, 60), rng.randint(60, 200)])
        row = {"timestamp": now_ms, "input_length": tokens, "output_length": output_tokens, "hash_ids": ids}
        rows.append(row | {"priority": rng.randrange(3)})
        now_ms += rng.choice([0, 0, 0, 10, 20, 40, rng.randrange(600), rng.randrange(3000)])
    return rows
