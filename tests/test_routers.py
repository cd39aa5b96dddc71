"""The routers that know only what real ones know: their scores on paper, and their knowledge against brute force."""

import random
from types import SimpleNamespace

import pytest

import kvsim
from helpers import random_rows, random_scheduler, row, run, trace_of
from kvsim.fleet.routers import LlmD, RoundRobin
from kvsim.fleet.routers.llm_d import min_max_scores, queue_scores, share_scores
from kvsim.fleet.routers.sent_prefixes import SentPrefixes


def chosen(rows, router, replicas=2, **settings):
    return run(trace_of(rows), router=router, replicas=replicas, **{"step_ms": 10} | settings)[1]["replica"]


def world(seed):
    """A small fleet that evicts, with tiers or not, with prefill apart or not, in an open or a closed loop."""
    rng, rows = random.Random(seed), random_rows(seed, 30)
    if seed % 3 == 0:
        for index, r in enumerate(rows):
            r |= {"session_id": index % 5} | ({"timestamp": None, "delay": rng.choice([0, 15])} if index >= 5 else {})
    setup = {"policy": rng.choice(["lru", "lfu", "ttl:seconds=0.1"]), "blocks": rng.randint(28, 40), "block_size": 4}
    setup |= {"replicas": 3, "step_ms": rng.choice([None, 3]), **random_scheduler(seed)}
    setup |= rng.choice([{}, {"cpu_capacity": "30blocks"}, {"cpu_capacity": "60blocks", "cpu_shared": True}])
    setup |= {"prefill_replicas": 2} if seed % 4 == 1 else {}
    return trace_of(rows, 8, answers_recur=seed % 2 == 0), setup


# llm-d's scores.


def test_each_scorer_on_paper():
    assert share_scores([0, 16, 64], 64) == [0, 0.25, 1]
    assert share_scores([0, 16], 0) == [0, 1]
    assert min_max_scores([0, 16, 32, 80]) == [0, 0, 0.25, 1]
    assert min_max_scores([0, 16, 16]) == [0, 1, 1]
    assert min_max_scores([0, 0]) == [0, 0]
    assert queue_scores([2, 3, 6]) == [1, 0.75, 0]
    assert queue_scores([4, 4]) == [1, 1]


def stand_in(cached=0, waiting=0, kv_use=0.0, routed=0):
    view = SimpleNamespace(waiting=waiting, kv_use=kv_use, routed=routed, cached_tokens=lambda _: cached)
    view.ago = lambda _: view
    return view


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({}, 1),  # 1.6 + 0 + 0.5, 1 + 0.75 + 0.4, 0 + 1 + 0.9
        ({"prefix": 3}, 0),  # 2.9, 2.65, 1.9
        ({"kv_use": 2}, 2),  # 2.6, 2.55, 2.8
        ({"queue": 2}, 1),  # 2.1, 2.9, 2.9, and the second has been sent fewer
        ({"min_max": True}, 0),  # 2.5, 1.15, 1.9
    ],
)
def test_the_weighted_sum_on_paper(options, best):
    replicas = [stand_in(80, 4, 0.5), stand_in(50, 1, 0.6), stand_in(0, 0, 0.1, routed=1)]
    assert LlmD(**options).route(SimpleNamespace(hittable_tokens=100), replicas) == best


def test_misses_take_turns_and_hits_do_not_count():
    router, request = LlmD(no_hit_lru=2), SimpleNamespace(hittable_tokens=100)
    misses = [stand_in(kv_use=0.5), stand_in(kv_use=0.5), stand_in()]
    hits = [stand_in(), stand_in(100), stand_in()]
    assert [router.route(request, replicas) for replicas in (misses, hits, misses, misses, misses)] == [0, 1, 1, 2, 0]
    assert LlmD().route(request, misses) == 2


def test_what_a_view_shows_on_paper():
    seen = []

    def fields(view):
        return view.running, view.waiting, view.load, view.kv_use, view.capacity_tokens, view.routed

    class First(kvsim.Router):
        def route(self, request, replicas):
            seen.append([fields(replicas[0].ago(delay_ms)) for delay_ms in (0, 200, 1000)])
            return 0

    rows = [row([1, 2], out=99), row([3], out=99), row([4], at=305)]
    chosen(rows, First, blocks=20, max_num_seqs=1, async_scheduling=False)
    # The first request holds 32 + 30 tokens in step 31, which is 4 blocks, and 32 + 10 in step 11.
    assert seen[-1] == [(1, 1, 2, 0.2, 320, 2), (1, 1, 2, 0.15, 320, 2), (0, 0, 0, 0, 320, 0)]


# Late knowledge.


@pytest.mark.parametrize("mode", ["serving", "sequential"])
@pytest.mark.parametrize("router", ["cache-aware-late:load_tokens=0", "llm-d:queue=0"])
def test_stores_and_evictions_are_both_seen_late(router, mode):
    def last(rows):
        return chosen(rows, router, blocks=4, mode=mode)[-1]

    stored = [row([1, 2, 3])]
    assert [last([*stored, row([1, 2, 3], at=at)]) for at in (40, 70)] == [1, 0]
    evicted = [*stored, row([4], at=200), row([5, 6, 7, 8], at=400)]
    assert [last([*evicted, row([1, 2, 3], at=at)]) for at in (440, 470)] == [0, 1]


def test_a_burst_follows_a_stale_load_unless_what_was_sent_is_added():
    rows = [row([0], out=99), *(row([n], out=99, at=100) for n in range(1, 5))]
    assert chosen(rows, "cache-aware-late") == [0, 1, 1, 1, 1]
    assert chosen(rows, "cache-aware-late:adds_sent=true") == chosen(rows, "cache-aware") == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("seed", range(6))
def test_without_a_delay_it_is_cache_aware(seed):
    trace, setup = world(seed)
    late, exact = (
        run(trace, router=f"{name}:load_tokens=8", **setup)[1]
        for name in ("cache-aware-late:delay_ms=0", "cache-aware")
    )
    assert (late["replica"], late["finish_ms"]) == (exact["replica"], exact["finish_ms"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["cache-aware-late:delay_ms=9", "cache-aware-approximate", "llm-d:delay_ms=9"])
def test_jumping_equals_stepping(name, seed):
    trace, setup = world(seed)
    assert run(trace, router=name, **setup) == run(trace, router=name, decode_jump=False, **setup)


@pytest.mark.parametrize("seed", range(9))
def test_the_past_is_what_the_present_was(seed, monkeypatch):
    """The model takes single steps, and writes down what each replica shows a delay before each arrival."""
    from kvsim.fleet.alarms import Alarm, Phase
    from kvsim.fleet.cluster import Cluster

    trace, setup = world(seed)
    setup.pop("prefill_replicas", None)
    delay_ns, late, arrivals, facts, present, noted = 17_000_000, {}, {}, [], [], {}

    def fields(view, request):
        return view.cached_tokens(request), view.running, view.waiting, view.kv_use, view.routed

    class LooksBack(RoundRobin):
        def route(self, request, replicas):
            arrivals[request.index] = request._time_ns
            facts[:] = [request._facts]
            late[request.index] = [fields(replica.ago(delay_ns / 1e6), request) for replica in replicas]
            return super().route(request, replicas)

    class KeepsViews(RoundRobin):
        def route(self, request, replicas):
            present[:] = replicas
            return super().route(request, replicas)

    def start_with_a_camera(cluster, start=Cluster.start):
        def note(request):
            for view in present:
                view._dispatcher.now_ns = cluster.env.now
            noted[request.index] = [fields(view, request) for view in present] or [(0, 0, 0, 0, 0)] * 3

        cluster._foreseeable = False
        for index, at_ns in arrivals.items():
            request = kvsim.Arrival(cluster._requests[index], at_ns, facts[0], 4)
            Alarm(cluster.env, max(at_ns - delay_ns, 0), Phase.ARRIVAL - 1, lambda _, r=request: note(r))
        start(cluster)

    run(trace, router=LooksBack, **setup)
    monkeypatch.setattr(Cluster, "start", start_with_a_camera)
    run(trace, router=KeepsViews, decode_jump=False, **setup)
    assert late == noted
    assert any(cached for views in late.values() for cached, *_ in views)


def test_a_router_that_never_looks_back_runs_one_simulation():
    started = []

    class Counted(kvsim.Policy):
        def start(self):
            started.append(self)

    for router, caches in ("cache-aware", 2), ("cache-aware-approximate", 2), ("llm-d:delay_ms=0", 2), ("llm-d", 4):
        started.clear()
        chosen([row([1]), row([2], at=99)], router, policy=Counted)
        assert len(started) == caches


# The remembered index.


@pytest.mark.parametrize("seed", range(12))
def test_the_remembered_index_equals_a_list_of_blocks(seed):
    rows, rng = random_rows(seed, 60), random.Random(seed)
    size, capacity = rng.choice([4, 8, 16]), rng.choice([1, 5, 12, 40])
    sent, lists, pairs = SentPrefixes(capacity * size), [[], []], []

    class Checks(kvsim.Router):
        def route(self, request, replicas):
            tokens = [id for id in rows[request.index]["hash_ids"] for _ in range(8)][: request.prompt_tokens]
            blocks = [tokens[:end] for end in range(size, len(tokens) + 1, size)]
            expected = [size * sum(block in held for block in blocks if block != tokens) for held in lists]
            pairs.append((sent.matched_tokens(request, replicas), expected))
            index = rng.randrange(2)
            sent.add(request, index)
            lists[index] = (blocks + [block for block in lists[index] if block not in blocks])[:capacity]
            return index

    run(trace_of(rows, 8), router=Checks, replicas=2, block_size=size, mode="sequential")
    assert len(pairs) == 60
    assert [found for found, _ in pairs] == [expected for _, expected in pairs]


@pytest.mark.parametrize("router", ["cache-aware-approximate", "llm-d:index=approximate"])
def test_it_remembers_at_once_and_knows_nothing_of_evictions(router):
    assert chosen([row([1, 2, 3]), row([1, 2, 3], at=1)], router + ":load_tokens=0" * ("cache" in router)) == [0, 0]
    rows = [row([1, 2, 3]), row([4], at=200), row([5, 6, 7, 8], at=400), row([1, 2, 3], at=600)]
    assert chosen(rows, f"{router}:memory_tokens=999", blocks=4) == [0, 1, 0, 0]
    assert chosen(rows, router, blocks=4) == [0, 1, 0, 1]  # its memory is as small as the pool


# Bad input.


@pytest.mark.parametrize(
    ("router", "message"),
    [
        ("cache-aware-late:delay_ms=-1", "delay_ms must be 0 or more"),
        ("cache-aware-approximate:memory_tokens=-1", "memory_tokens must be 0 or more"),
        ("llm-d:queue=-1", "queue must be 0 or more"),
        ("llm-d:index=exact", "index must be precise or approximate"),
        ("llm-d:memory_tokens=9", "add index=approximate"),
    ],
)
def test_bad_options_are_refused(router, message):
    with pytest.raises(kvsim.InputError, match=message):
        chosen([row([1])], router)


@pytest.mark.parametrize(
    ("look", "message"),
    [
        (lambda view, n: view.ago(-5), "a delay must be a number of 0 or more"),
        (lambda view, n: view.ago("5"), "a delay must be a number of 0 or more"),
        (lambda view, n: view.ago(n + 1), "use at most 4"),
        (lambda view, n: view.ago(1).ago(1), "give the whole delay in one call"),
    ],
)
def test_a_misuse_of_ago_is_the_routers_fault(look, message):
    class Mine(kvsim.Router):
        def route(self, request, replicas):
            return look(replicas[0], request.index).load * 0

    comparison = kvsim.compare(trace_of([row([n], at=n) for n in range(5)]), "lru", router=Mine, replicas=2)
    (result,) = comparison.to_dict()["results"]
    assert result["error"].startswith("--router Mine failed")
    assert message in result["error"]
