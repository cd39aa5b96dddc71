"""What a policy costs inside vLLM: the CPU time of a scheduler's step, beside stock vLLM's. It needs vLLM.

python benchmarks/adapter.py conversation_trace.jsonl.gz [--requests 400] [--block-size 16]
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from recorder import vllm_adapters, vllm_engine
from recorder.goldens import read_rows

SCHEDULERS_WORK = "add_request", "schedule", "update_from_output"


def call_times_ns(rows, setup, **policies):
    """The CPU time of each call of the scheduler, and the number of steps."""
    engine, worker = vllm_adapters.start(rows, setup, **policies)
    times_ns = []

    def timed(method):
        def call(*args, **keywords):
            start_ns = time.thread_time_ns()
            answer = method(*args, **keywords)
            times_ns.append(time.thread_time_ns() - start_ns)
            return answer

        return call

    for name in SCHEDULERS_WORK:
        setattr(engine.scheduler, name, timed(getattr(engine.scheduler, name)))
    vllm_engine.serve(rows, setup, engine, worker)
    assert not vllm_adapters.has_fallen_back(engine)
    return times_ns, worker.totals["steps"]


def compare(title, rows, setup, cache, policies, rounds):
    """Every round makes the same calls, so each call counts with its least time, which leaves out most noise."""
    runs = {policy: [] for policy in [None, *policies]}
    for _ in range(rounds):
        for policy, done in runs.items():
            done.append(call_times_ns(rows, setup, **{cache: policy}))
    step_us = {
        policy: sum(map(min, zip(*(times_ns for times_ns, _ in done), strict=True))) / done[0][1] / 1000
        for policy, done in runs.items()
    }
    for policy, us in step_us.items():
        print(f"{title}  {policy or 'stock':10} {us:7.1f} µs a step  {us / step_us[None] - 1:+6.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--requests", type=int, default=400)
    parser.add_argument("--block-size", type=int, default=16)
    parser.add_argument("--pool-tokens", type=int, default=1 << 19)
    parser.add_argument("--policies", default="lru,arc,learned")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tier", action="store_true", help="run the policies in a CPU tier of twice the pool")
    given = parser.parse_args()
    blocks = given.pool_tokens // given.block_size
    setup = vllm_engine.Setup(
        f"{blocks}blocks", block_size=given.block_size, cpu_capacity=f"{2 * blocks * given.tier}blocks"
    )
    title, cache = ("CPU tier", "cpu_policy") if given.tier else ("GPU pool", "policy")
    compare(title, read_rows(given.trace)[: given.requests], setup, cache, given.policies.split(","), given.rounds)


if __name__ == "__main__":
    main()
