"""Seeded logs of token ids, each with and without the cause of a break."""

import json
import random

import kvsim

USER, ASSISTANT, END, THINK = [1, 2], [1, 3], [4, 5], [6]
DIGITS = 10  # the id of 0


def words(rng, count):
    return [rng.randrange(100, 50_000) for _ in range(count)]


def digits(text):
    return [DIGITS + ord(char) % 48 for char in text]


def clock(seconds):
    return digits(f"{9 + seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}")


STAMPS = {
    "clock": lambda rng, index, chat: clock(3400 + 7 * index),  # it grows a digit on the way
    "minute": lambda rng, index, chat: clock(index // 8 * 60),
    "uuid": lambda rng, index, chat: digits(f"{rng.getrandbits(96):x}"),
    "name": lambda rng, index, chat: words(random.Random(chat), 1 + chat % 4),
}


def log(plants, *, seed=0, chats=60, turns=1, stamp="clock", tools=0, apps=1, system=None, alike=False, glued=False):
    """Returns rows with these of `stamp`, `shuffle`, `reasoning` and `truncation`. All else depends on the seed."""
    rng, noise = random.Random(seed), random.Random(seed + 1)
    heads = [[7, 8, 9, *words(rng, 37 + 50 * app)] for app in range(apps)]
    systems = [system or words(rng, 700) for _ in range(apps)]
    opening, middle, closing, shared = words(rng, 9), words(rng, 22), words(rng, 6), words(rng, 30)
    bodies = [(shared, []) if alike else (words(rng, rng.randrange(10, 60)), words(rng, 8)) for _ in range(tools)]
    listed = [[*opening, 60_000 + n, *about, *middle, *rest, *closing] for n, (about, rest) in enumerate(bodies)]
    histories = [[] for _ in range(chats)]
    order = [chat for chat in range(chats) for _ in range(turns)]
    rng.shuffle(order)
    rows = []
    for index, chat in enumerate(order):
        ranks = noise.sample(range(tools), tools) if "shuffle" in plants else range(tools)
        prompt = heads[chat % apps] + (STAMPS[stamp](noise, index, chat) if "stamp" in plants else [])
        prompt += systems[chat % apps]
        for rank in ranks:  # a tokenizer may glue the comma, or the list's bracket, to an item's end
            prompt += listed[rank] + [(70_000 if rank == ranks[-1] else 71_000) + rank] * glued
        question = USER + words(rng, rng.randrange(10, 80)) + END + ASSISTANT
        answer = words(rng, rng.randrange(50, 200)) + END
        history = histories[chat][-3:] if "truncation" in plants else histories[chat]
        prompt += END + [token for turn in history for token in turn] + question
        thought = THINK + words(noise, noise.randrange(20, 400)) if "reasoning" in plants else []
        rows.append({"timestamp": index, "input_tokens": prompt, "output_tokens": thought + answer})
        histories[chat].append(question + answer)
    return rows


def loaded(folder, rows, **options):
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return kvsim.load_trace(folder / "log.jsonl", **options)


def hits(trace, block_size=16):
    return sum(trace.blocks(block_size).unlimited_hits())
