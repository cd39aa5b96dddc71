"""The benchmarks of reading traces. `run.py` runs them."""

import functools
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import msgspec

import inputs
import kvsim
from harness import Figure, Work, ratio


def _peak_bytes(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def reading() -> Iterator[Figure]:
    one, ten, parquet = inputs.conversation(), inputs.copies(10), inputs.SCRATCH / "conversation.parquet"
    kvsim.load_trace(one).save(parquet)
    load_one, load_ten, load_parquet = (functools.partial(kvsim.load_trace, path) for path in (one, ten, parquet))
    decode = msgspec.json.Decoder().decode
    yield ratio(
        "JSON lines / msgspec parsing them",
        load_one,
        lambda: list(map(decode, one.read_bytes().splitlines())),
        "<= 3",
        15,
    )
    yield ratio("JSON lines / Parquet", load_one, load_parquet, ">= 10", 15)
    yield ratio("Ten times the trace: time", load_ten, load_one, "<= 12")
    yield Figure("Ten times the trace: memory", [_peak_bytes(load_ten) / _peak_bytes(load_one)], "<= 12")


def _read_text(path: Path) -> Work:
    return functools.partial(kvsim.load_trace, path, tokenizer=inputs.TOKENIZER)


def _render_and_tokenize(path: Path) -> None:
    """The least that any reader must do. It leaves the answers out, which kvsim tokenizes too."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(inputs.TOKENIZER)
    chats = [row["request"]["messages"] for row in map(msgspec.json.decode, path.read_bytes().splitlines())]
    for start in range(0, len(chats), 256):
        texts = tokenizer.apply_chat_template(chats[start : start + 256], add_generation_prompt=True, tokenize=False)
        tokenizer(texts, add_special_tokens=False, return_attention_mask=False)


def text() -> Iterator[Figure]:
    logs = {"conversations": inputs.chat_log(2000), "nothing repeated": inputs.chat_log(2000, turns=1, stamped=True)}
    for name, log in logs.items():
        least = functools.partial(_render_and_tokenize, log)
        yield ratio(f"Reading a chat log / rendering and tokenizing it: {name}", _read_text(log), least, "<= 1.3", 3)
    one, ten = (_read_text(inputs.chat_log(requests)) for requests in (1000, 10_000))
    yield ratio("Ten times the chat log: time", ten, one, "<= 12", 3)
    yield Figure("Ten times the chat log: memory", [_peak_bytes(ten) / _peak_bytes(one)], "<= 12")


def explaining() -> Iterator[Figure]:
    def explain(path: Path) -> Work:
        return functools.partial(kvsim.explain, path, tokenizer=inputs.TOKENIZER, progress=False)

    for name, stamped in ("no break", False), ("a timestamp", True):
        log = inputs.chat_log(2000, stamped=stamped)
        yield ratio(f"Explaining a chat log / reading it: {name}", explain(log), _read_text(log), "<= 3", 3)
    one, ten = (explain(inputs.chat_log(requests, stamped=True)) for requests in (500, 5000))
    yield ratio("Explaining ten times the chat log: time", ten, one, "<= 12", 3)
    yield Figure("Explaining ten times the chat log: memory", [_peak_bytes(ten) / _peak_bytes(one)], "<= 12")
