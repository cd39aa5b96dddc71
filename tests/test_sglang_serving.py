"""SGLang's scheduler beyond its recorded results. Each simulation also checks that all its blocks come back."""

import random

import pytest

import kvsim
from helpers import cli, hits, random_rows, row, run, trace_of
from kvsim.fleet.routers import ROUTERS
from kvsim.scheduling.orders import QueueOrder

pytestmark = pytest.mark.one_build

SGLANG = {"engine": "sglang", "mode": "serving"}


class LargestFirst(kvsim.Policy):
    """Reads all that a jump could get wrong."""

    def start(self):
        self.arrivals = 0

    def on_arrival(self, request):
        self.arrivals += 1

    def rank(self, run):
        return (run.step + run.time_ns + run.request + self.arrivals) % 7 - run.blocks


class MostCachedFirst(QueueOrder):
    window = 3

    def rank(self, request):
        return -request.cached_tokens - request.waited_s


def random_setup(rng):
    size = rng.choice([1, 1, 4, 8])
    return {
        "blocks": rng.choice([96, 128, 200]) // size,
        "block_size": size,
        "step_ms": rng.choice([10, None]),
        "max_num_batched_tokens": rng.choice([8, 24, 200]),
        "max_num_seqs": rng.choice([2, 5, 20]),
        "async_scheduling": rng.random() < 0.6,
        "schedule_conservativeness": rng.choice([0, 0, 0.3, 1]),
        "scheduling_policy": rng.choice(["fcfs", "lpm", "priority", MostCachedFirst]),
        "replicas": rng.choice([1, 1, 2]),
        "router": rng.choice(list(ROUTERS)),
    }


@pytest.mark.parametrize("policy", ["lru", "lfu", "fifo", "mru", "filo", "slru", "tlru:threshold=2064", LargestFirst])
def test_jumping_equals_stepping(policy):
    preemptions = 0
    for seed in range(8):
        rng = random.Random(f"{getattr(policy, '__name__', policy)} {seed}")
        rows = random_rows(rng.randrange(10_000), requests=25)
        for one in rows:  # long answers cause retractions
            one.update(priority=rng.randrange(3), output_length=rng.choice([one["output_length"], rng.randint(20, 50)]))
        trace, setup = trace_of(rows, 8), SGLANG | random_setup(rng)
        summary, requests = run(trace, policy, **setup)
        assert (summary, requests) == run(trace, policy, decode_jump=False, **setup), seed
        preemptions += sum(requests["preemptions"])
    assert preemptions


def test_a_prefill_holds_up_the_decodes():
    trace = trace_of([row([1], out=4), row([2, 3], at=15)])
    _, requests = run(trace, **SGLANG, step_ms=10, max_num_batched_tokens=16, async_scheduling=False)
    assert (requests["first_token_ms"], requests["finish_ms"]) == ([10, 40], [60, 40])


def test_a_hit_shortens_the_time_to_the_first_token():
    trace = trace_of([row(range(256)), row(range(256), at=10_000)])
    _, requests = run(trace, **SGLANG)
    assert requests["hit_tokens"] == [0, 4080]
    assert 0 < requests["first_token_ms"][1] - 10_000 < requests["first_token_ms"][0] / 4


def test_priority_admits_the_lowest_first():
    trace = trace_of([row([n], priority=priority) for n, priority in enumerate([2, 0, 1])])
    setup = {"step_ms": 10, "max_num_seqs": 1, "async_scheduling": False, "scheduling_policy": "priority"}
    assert run(trace, **SGLANG, **setup)[1]["finish_ms"] == [30, 10, 20]


def test_a_request_that_can_never_be_admitted_is_unservable():
    trace = trace_of([row([1], out=15), row([2], out=14)])
    assert run(trace, "lru", 32, **SGLANG, block_size=1)[1]["unservable"] == [True, False]


def test_a_turn_of_a_closed_loop_hits_the_answer_before_it():
    rows = [row([1], out=17, session_id="a"), row([1, 2, 3], session_id="a", delay=5)]
    del rows[1]["timestamp"]
    _, requests = run(trace_of(rows, answers_recur=True), **SGLANG, step_ms=10)
    assert (requests["arrival_ms"], requests["hit_tokens"]) == ([0, 175], [0, 32])


@pytest.mark.parametrize("mode", ["serving", "sequential"])
def test_a_router_finds_the_replica_with_the_prefix(mode):
    trace = trace_of([row([n, n, n], at=1000 * place) for place, n in enumerate([1, 2, 2, 1])])
    setup = {"engine": "sglang", "mode": mode, "replicas": 2}
    assert run(trace, **setup, router="cache-aware")[1]["hit_tokens"] == [0, 0, 32, 32]
    assert run(trace, **setup, router="round-robin")[1]["hit_tokens"] == [0, 0, 0, 0]


@pytest.mark.parametrize("size", [1, 4])
def test_requests_far_apart_hit_as_in_sequential_mode(size):
    rows = [one | {"timestamp": 10_000 * place} for place, one in enumerate(random_rows(1))]
    trace = trace_of(rows, 8)
    assert run(trace, **SGLANG, block_size=size)[1]["hit_tokens"] == hits(trace, block_size=size)


@pytest.mark.parametrize(
    ("settings", "mend"),
    [
        ({"scheduling_policy": "lpm"}, "add --engine sglang"),
        (SGLANG | {"speculative": "method=ngram:tokens=2:accepted=1"}, "use --engine vllm for --speculative"),
        (SGLANG | {"cpu_capacity": "1GiB"}, "use --engine vllm for lower tiers"),
        (SGLANG | {"max_num_batched_tokens": 8}, "a multiple of --block-size 16"),
    ],
)
def test_what_an_engine_lacks_is_refused(settings, mend):
    with pytest.raises(kvsim.InputError, match=mend):
        kvsim.compare(trace_of([row([1])]), "lru", **settings)


def test_the_command_warns_of_a_setting_of_vllm():
    done = cli("compare", "--engine", "sglang", "--mode", "serving", "--limit", 50, "--watermark", 0.1)
    assert done.returncode == 0
    assert "--watermark has no effect here" in done.stdout + done.stderr
