"""Breaks are held to what removing their cause gives in an unlimited cache."""

import random

import pytest

import kvsim
from helpers import SAMPLES
from kvsim_traces.breaks import Excerpt, excerpt, field_of, find_breaks
from planted_logs import END, STAMPS, hits, loaded, log, words

HEAD, SYSTEM, OPENING = 40, 700, 9  # tokens before the timestamp, after it, and before a tool's name


def missed(trace):
    return int(trace.prompt_tokens.sum()) - hits(trace)


def rows_of(prompts, **fields):
    return [{"timestamp": time, "input_tokens": ids, "output_length": 1, **fields} for time, ids in enumerate(prompts)]


def planted(folder, plant, **shape):
    """Returns the breaks of a planted log, and the hits that the plant costs."""
    trace, clean = loaded(folder, log([plant], **shape)), loaded(folder, log([], **shape))
    assert find_breaks(clean, 16) == []
    return find_breaks(trace, 16), pytest.approx(hits(clean) - hits(trace), rel=0.05)


@pytest.mark.parametrize("turns", [1, 4])
@pytest.mark.parametrize("stamp", STAMPS)
def test_a_timestamp_is_one_break(tmp_path, stamp, turns):
    [found], cost = planted(tmp_path, "stamp", stamp=stamp, turns=turns, chats=30)
    assert found.recoverable_tokens == cost
    assert HEAD <= found.position <= HEAD + 3 * (stamp == "minute")


@pytest.mark.parametrize("system", [[77, 78, 79, 80, 81] * 150, [77] * 700])
def test_a_system_prompt_may_repeat_itself(tmp_path, system):
    [found], cost = planted(tmp_path, "stamp", system=system, turns=2)
    assert (found.position, found.recoverable_tokens) == (HEAD, cost)


@pytest.mark.parametrize("turns", [1, 4])
@pytest.mark.parametrize("tools", [3, 7, 20])
@pytest.mark.parametrize("kind", [{}, {"alike": True}, {"glued": True}])
def test_shuffled_tools_are_one_break(tmp_path, tools, turns, kind):
    [found], cost = planted(tmp_path, "shuffle", tools=tools, turns=turns, chats=20, **kind)
    assert (found.position, found.recoverable_tokens) == (HEAD + SYSTEM + OPENING, cost)


@pytest.mark.parametrize(("plant", "first"), [("stamp", HEAD), ("shuffle", HEAD + SYSTEM + OPENING)])
def test_each_application_has_its_own_break(tmp_path, plant, first):
    breaks, cost = planted(tmp_path, plant, apps=3, tools=6, turns=2, stamp="uuid")
    assert sorted(found.position for found in breaks) == [first, first + 50, first + 100]
    assert sum(found.recoverable_tokens for found in breaks) == cost


@pytest.mark.parametrize("system", [None, [900] * 5])
@pytest.mark.parametrize("tools", [3, 10])
def test_a_break_behind_another_counts_once_that_is_mended(tmp_path, tools, system):
    logs = (
        log(plants, tools=tools, turns=4, chats=20, system=system) for plants in (["stamp", "shuffle"], ["shuffle"], [])
    )
    both, shuffled, clean = (loaded(tmp_path, rows) for rows in logs)
    stamp, shuffle = sorted(find_breaks(both, 16), key=lambda found: found.position)
    assert (stamp.position, stamp.behind, shuffle.behind) == (HEAD, (), (HEAD,))
    assert stamp.recoverable_tokens == pytest.approx(hits(shuffled) - hits(both), rel=0.05)
    assert shuffle.recoverable_tokens == pytest.approx(hits(clean) - hits(shuffled), rel=0.05)


def test_reasoning_that_is_dropped_from_old_turns_is_one_break(tmp_path):
    [found], cost = planted(tmp_path, "reasoning", turns=5, chats=20)
    assert (found.recoverable_tokens, found.requests) == (cost, 4 * 20)


def test_reasoning_may_be_dropped_from_several_steps_at_once(tmp_path):
    rng = random.Random(0)
    system, steps = words(rng, 160), [words(rng, 80) for _ in range(4)]
    thinking = [token for step in steps for token in words(rng, 300) + step]
    later = [token for step in steps for token in step] + words(rng, 20)
    [found] = find_breaks(loaded(tmp_path, rows_of([system + thinking, system + later])), 16)
    assert (found.position, found.recoverable_tokens) == (160, 4 * 80)


@pytest.mark.parametrize(("chats", "turns"), [(15, 8), (1, 150)])
def test_truncation_costs_the_history_that_is_kept(tmp_path, chats, turns):
    trace, whole = (loaded(tmp_path, log(plants, chats=chats, turns=turns)) for plants in (["truncation"], []))
    [found] = find_breaks(trace, 16)
    assert found.position == HEAD + SYSTEM + 4
    assert found.recoverable_tokens == pytest.approx(missed(trace) - missed(whole), rel=0.05)


def test_documents_in_another_order_are_one_break(tmp_path):
    rng = random.Random(0)
    system, topics = words(rng, 200), [[words(rng, rng.randrange(80, 200)) for _ in range(4)] for _ in range(12)]
    asked = [(rng.choice(topics), words(rng, 30)) for _ in range(80)]
    trace, ordered = (
        loaded(tmp_path, rows_of(sum(order(documents), system) + question for documents, question in asked))
        for order in (lambda documents: rng.sample(documents, 4), list)
    )
    [found] = find_breaks(trace, 16)
    assert (found.position, found.recoverable_tokens) == (200, pytest.approx(hits(ordered) - hits(trace), rel=0.05))


def test_fixed_instructions_after_long_documents_are_a_break(tmp_path):
    rng = random.Random(0)
    head, instructions = words(rng, 32), words(rng, 160)
    prompts = [head + words(rng, rng.randrange(300, 900)) + instructions + words(rng, 30) for _ in range(20)]
    [found] = find_breaks(loaded(tmp_path, rows_of(prompts)), 16)
    assert (found.position, found.requests, found.recoverable_tokens) == (32, 19, 19 * 160)


def phrases(rng):
    known = [words(rng, 18) for _ in range(40)]
    return [[token for phrase in rng.choices(known, k=30) for token in phrase] for _ in range(150)]


def retrieved(rng):
    system, known = words(rng, 200), [words(rng, 150) for _ in range(40)]
    return [sum((known[n] for n in sorted(rng.sample(range(40), 3))), system) + words(rng, 30) for _ in range(150)]


def boilerplate(rng):
    opening, closing = words(rng, 100), words(rng, 40)
    return [opening + words(rng, rng.randrange(5, 90)) + closing for _ in range(150)]


def padding(rng):
    return [words(rng, rng.randrange(50, 200)) + [0] * rng.randrange(900) + END for _ in range(100)]


def one_token(rng):
    return [[7] * rng.randrange(1, 3000) + words(rng, 5) for _ in range(100)]


def two_tokens(rng):
    return [rng.choices([0, 1], k=600) for _ in range(100)]


def tiny(rng):
    return [words(rng, 1) for _ in range(3)]


@pytest.mark.parametrize("prompts", [phrases, retrieved, boilerplate, padding, one_token, two_tokens, tiny])
def test_chance_is_no_break(tmp_path, prompts):
    assert find_breaks(loaded(tmp_path, rows_of(prompts(random.Random(0)))), 16) == []


@pytest.mark.parametrize("scope", ["model", "cache_salt"])
def test_scopes_share_nothing_and_are_no_break(tmp_path, scope):
    rows = [row | {scope: f"s{index}"} for index, row in enumerate(log(["stamp"], chats=10))]
    assert find_breaks(loaded(tmp_path, rows), 16) == []


def test_breaks_follow_arrival_order_and_the_limit(tmp_path):
    rows = log(["stamp"], chats=10, stamp="uuid")
    [found] = find_breaks(loaded(tmp_path, rows[::-1]).head(4), 16)
    assert (found.requests, found.example) == (3, (0, 1))


@pytest.mark.parametrize(("block_size", "tokens"), [(1, 100), (16, 96), (64, 64), (128, 0)])
def test_a_worked_example(tmp_path, block_size, tokens):
    head, rest = [1, 2, 3], list(range(100, 200))
    trace = loaded(tmp_path, rows_of([[*head, 8, *rest, 5], [*head, 9, 9, *rest, 6]]))
    text = Excerpt("1 2 3", "8", "9 9", "100 101 102 103 104 105 106 107")
    found = [(one.position, one.recoverable_tokens, one.example, one.text) for one in find_breaks(trace, block_size)]
    assert found == ([(3, tokens, (0, 1), text)] if tokens else [])
    assert (excerpt(trace, 0, 1, 3), field_of(trace, 1, 3)) == (text, None)


def test_an_excerpt_of_prompts_that_never_agree_again(tmp_path):
    trace = loaded(tmp_path, rows_of([[1, 2], [1, 2, *range(10, 30)]]))
    assert excerpt(trace, 0, 1, 2) == Excerpt("1 2", "", "10 11 12 13 14 15 16 17…", "")


def test_block_ids_have_no_breaks_to_show():
    trace = kvsim.load_trace(SAMPLES / "mooncake.jsonl")
    assert (find_breaks(trace, 16), excerpt(trace, 0, 1, 0), field_of(trace, 0, 0)) == (None, None, None)


def mutated(rng, tokens):
    start, end = sorted(rng.randrange(len(tokens) + 1) for _ in range(2))
    middle, new = (start + end) // 2, words(rng, rng.choice([1, 5, 100]))
    swapped = tokens[middle:end] + tokens[start:middle]
    return (
        tokens[:start] + rng.choice([[], new, swapped, new + tokens[start:end], tokens[start:end] * 2]) + tokens[end:]
    )


@pytest.mark.parametrize("seed", [*range(10), 388])
def test_any_log_recovers_no_more_than_it_misses(tmp_path, seed):
    rng = random.Random(seed)
    prompts = [words(rng, rng.choice([50, 600])) * rng.choice([1, 3])]
    for _ in range(40):
        prompts.append(mutated(rng, rng.choice(prompts))[:3000] or [1])
    rows = [row | {"session_id": rng.randrange(5)} for row in rows_of(prompts, output_length=rng.choice([0, 9]))]
    trace = loaded(tmp_path, rows, answers_recur=rng.choice([None, True]))
    breaks = find_breaks(trace, 16)
    assert breaks == find_breaks(trace, 16)
    assert sum(found.recoverable_tokens for found in breaks) <= missed(trace)
    for found in breaks:
        earlier, later = found.example
        assert earlier < later
        assert found.position < len(prompts[later])
        assert found.text.earlier != found.text.later
