"""Small inputs that cache simulators get wrong, each worked out on paper."""

import kvsim
from helpers import hits, row, run, trace_of


def test_hit_rate_is_over_tokens():
    trace = trace_of([row([1, 2], 1024), row([1, 2, 3], 1124), row([9], 100)], 512)
    summary, _ = run(trace, mode="sequential")
    assert (summary["hit_tokens"], summary["prompt_tokens"], round(summary["hit_rate"], 4)) == (1024, 2248, 0.4555)


def test_what_a_resumed_request_finds_is_no_hit():
    summary, _ = run(trace_of([row([1, 2], out=40), row([3, 4], out=40)]), blocks=7)
    assert summary["hit_tokens"] == 0
    assert summary["preemptions"] > 0
    assert summary["resumed_hit_tokens"] > 0


def test_a_waiting_request_is_counted_once():
    rows = [row([1, 2]), row([7], 10, out=6, at=10), row([1, 2, 3, 4], at=20)]
    summary, requests = run(trace_of(rows), blocks=4, step_ms=10, async_scheduling=False)
    assert requests["admit_ms"][2] == 20 + 5 * 10
    assert (summary["prompt_tokens"] - 10, summary["hit_tokens"]) == (96, 32)


def test_a_hit_ends_at_the_first_missing_block():
    class HeadsFirst(kvsim.Policy):
        leaves_only = False

        def reclaim(self, pool, blocks):
            for _ in range(blocks):
                run = pool.candidates[0]
                pool.evict(run, run.lo, run.lo + 1)

    assert hits(trace_of([row([1, 2, 3]), row([8, 9]), row([1, 2, 3, 4])]), HeadsFirst, 4) == [0, 0, 0]


def test_tails_go_before_heads():
    assert hits(trace_of([row([1, 2, 3]), row([4, 5]), row([1, 2, 3, 6])]), blocks=4) == [0, 0, 32]


def test_ids_are_chained():
    assert hits(trace_of([row([1, 2, 8]), row([3, 9]), row([3, 2, 7])])) == [0, 0, 16]


def test_requests_that_can_never_fit():
    trace = trace_of([row(range(5)), row([7, 8, 9], out=64), row([6])])
    assert run(trace, blocks=4, mode="sequential")[1]["unservable"] == [1, 0, 0]
    summary, requests = run(trace, blocks=4, step_ms=10)
    assert (summary["unservable"], requests["finish_ms"]) == (2, [-1, -1, 10])
    assert "unservable" in " ".join(kvsim.compare(trace, "lru", "4blocks").notes)


def test_no_request_fits():
    summary, _ = run(trace_of([row(range(5))]), blocks=4)
    assert (summary["hit_rate"], summary["ttft_mean_ms"]) == (0, None)


def test_none_and_ref_zero_differ_only_where_requests_overlap():
    trace = trace_of([row([1, 2, 3], out=5), row([1, 2, 4]), row([1, 2, 5], at=9000)])
    assert run(trace, "none")[1]["hit_tokens"] == [0, 0, 0]
    assert run(trace, "ref-zero")[1]["hit_tokens"] == [0, 32, 0]


def test_warmup_is_left_out():
    summary, _ = run(trace_of([row([1, 2]), row([1, 3])]), mode="sequential", warmup=0.5)
    assert (summary["requests"], summary["hit_rate"], summary["ceiling_hit_rate"]) == (1, 0.5, 0.5)


def test_overload_is_reported_with_advice_that_cures_it():
    trace = trace_of([row([index], out=10, at=20 * index) for index in range(200)])
    setup = {"step_ms": 10, "max_num_seqs": 1, "async_scheduling": False}
    assert "--load 0.7`" in " ".join(kvsim.compare(trace, "lru", **setup).notes)
    assert not run(trace, load=0.7, **setup)[0]["overloaded"]
