"""What a policy or a router is shown, and what it cannot touch."""

import dataclasses
import pydoc

import numpy as np
import pytest

import kvsim
from helpers import hits, row, run, trace_of


@pytest.mark.parametrize(
    "hook",
    [
        "def rank(self, run): run.lo = 0",
        "def on_hit(self, run): run.hi += 1",
        "def rank(self, run): run.refs = 1",
        "def rank(self, run): run.lane.first = 0",
        "def on_release(self, release): release.blocks = 0",
        "def on_admit(self, request): request.prompt_tokens = 1",
        "def reclaim(self, pool, blocks): pool.candidates.sort(key=id)",
        "def reclaim(self, pool, blocks): pool.candidates[0].queue = 1",
        "def reclaim(self, pool, blocks): pool.empty += blocks",
    ],
)
def test_a_policy_cannot_write_the_caches_books(kvsim_cli, tmp_path, hook):
    (tmp_path / "my.py").write_text(f"import kvsim\nclass Mine(kvsim.Policy):\n    {hook}\n")
    done = kvsim_cli("compare", "--policy", "my.py:Mine", "--capacity", "2GiB", "--limit", 99)
    assert (done.code, "my.py, line 3" in done.err, "AttributeError" in done.err) == (2, True, True)


@pytest.mark.parametrize("name", ["Run", "Release", "RequestInfo", "Arrival", "ReplicaView"])
def test_help_explains_the_compiled_classes(name):
    field = {"Run": "deepest", "Release": "free_blocks", "ReplicaView": "routed"}.get(name, "conversation")
    cls = getattr(kvsim, name)
    assert field in cls.__doc__
    assert cls.__doc__.partition("\n")[0] in pydoc.render_doc(cls)


def test_a_run_that_becomes_a_candidate_of_an_earlier_queue_goes_next():
    class RootsFirst(kvsim.Policy):
        queues = 2

        def on_store(self, run):
            run.queue = min(run.lo, 1)

    # The fifth request needs two blocks. Once 2 has gone, its root 1 is in the first queue, and goes before 4.
    rows = [row([1]), row([1, 2]), row([3]), row([3, 4]), row([5, 6]), row([3, 4, 7], 33)]
    assert hits(trace_of(rows), RootsFirst, blocks=4)[-1] == 32


def test_sglang_refuses_a_cut_that_it_would_never_call():
    class Cuts(kvsim.Policy):
        def cut(self, run):
            return run.lo + 1

    with pytest.raises(kvsim.InputError, match="evicts whole leaves"):
        kvsim.compare(trace_of([row([1])]), Cuts, engine="sglang")


@pytest.mark.parametrize("mode", ["serving", "sequential"])
def test_attributes_reach_policies_and_routers(mode):
    heard = []

    class Listens(kvsim.Policy):
        def on_arrival(self, request):
            heard.append(("arrives", request.index, request.time_s, request.attributes))

        def on_admit(self, request):
            heard.append(("admitted", request.index))

        def on_hit(self, run):
            heard.append("hit")

    class ByKind(kvsim.Router):
        def route(self, request, replicas):
            return int(request.attributes.get("kind") == "chat")

    trace = trace_of([row([1, 2], kind="chat", priority=-1), row([1, 3], at=500, kind="chat"), row([4], at=1000)])
    assert run(trace, Listens, mode=mode, replicas=2, router=ByKind, jobs=1)[1]["replica"] == [1, 1, 0]
    assert heard == [
        *[("arrives", 0, 0, {"priority": -1, "kind": "chat"}), ("admitted", 0)],
        *[("arrives", 1, 0.5, {"kind": "chat"}), ("admitted", 1), "hit"],
        *[("arrives", 2, 1, {}), ("admitted", 2)],
    ]


@pytest.mark.one_build
@pytest.mark.parametrize("replicas", [1, 2])
def test_belady_on_a_closed_loop(replicas):
    trace = kvsim.generate("agent", requests=1500, rate=1)
    is_first_turn = np.isin(np.arange(len(trace)), np.unique(trace.conversation, return_index=True)[1])
    trace = dataclasses.replace(trace, delay_ns=np.where(is_first_turn, -1, 500_000_000))
    result = kvsim.compare(trace, "lru,belady", "5GiB", replicas=replicas)
    lru, belady = result.summary["hit_rate"]
    assert belady >= lru
    assert any(note.startswith("Warning: belady cannot foresee when the turns") for note in result.notes)
