"""What a policy costs inside vLLM: the CPU time of a scheduler's step, beside stock vLLM's. It needs vLLM.

python benchmarks/adapter.py conversation_trace.jsonl.gz [--requests 300] [--block-size 16]
"""

import argparse
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from recorder import vllm_adapters, vllm_engine
from recorder.goldens import read_rows

SCHEDULERS_WORK = "add_request", "schedule", "update_from_output"


def mean_step_us(rows, setup, engine, worker):
    total_ns = 0

    def timed(method):
        def call(*args, **keywords):
            nonlocal total_ns
            start_ns = time.thread_time_ns()
            answer = method(*args, **keywords)
            total_ns += time.thread_time_ns() - start_ns
            return answer

        return call

    for name in SCHEDULERS_WORK:
        setattr(engine.scheduler, name, timed(getattr(engine.scheduler, name)))
    vllm_engine.serve(rows, setup, engine, worker)
    assert not vllm_adapters.has_fallen_back(engine)
    return total_ns / worker.totals["steps"] / 1000


def compare(title, rows, setup, cache, policies):
    """The engines take turns in threads, so that a busy machine slows all alike. Stock runs twice, to show noise."""
    policies = [None, None, *policies]
    engines = [vllm_adapters.start(rows, setup, **{cache: policy}) for policy in policies]
    gc.disable()  # a collection would be charged to whichever engine set it off
    sys.setswitchinterval(0.05)
    with ThreadPoolExecutor(len(engines)) as threads:
        steps_us = list(threads.map(lambda engine: mean_step_us(rows, setup, *engine), engines))
    stock_us = (steps_us[0] + steps_us[1]) / 2
    for policy, us in zip(policies, steps_us, strict=True):
        print(f"{title}  {policy or 'stock':10} {us:7.1f} µs a step  {us / stock_us - 1:+6.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--block-size", type=int, default=16)
    parser.add_argument("--pool-tokens", type=int, default=1 << 19)
    parser.add_argument("--policies", default="lru,arc,learned")
    parser.add_argument("--tier", action="store_true", help="run the policies in a CPU tier of twice the pool")
    given = parser.parse_args()
    blocks = given.pool_tokens // given.block_size
    setup = vllm_engine.Setup(
        f"{blocks}blocks", block_size=given.block_size, cpu_capacity=f"{2 * blocks * given.tier}blocks"
    )
    title, cache = ("CPU tier", "cpu_policy") if given.tier else ("GPU pool", "policy")
    compare(title, read_rows(given.trace)[: given.requests], setup, cache, given.policies.split(","))


if __name__ == "__main__":
    main()
