"""The benchmarks of reading traces. `run.py` runs them."""

import functools
import gzip
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import msgspec

import inputs
import kvsim
from harness import Figure, Process, Work, ratio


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
    yield from _weka()


def _weka_copies(count: int) -> Path:
    """Copies of WEKA's files under names of their own. Their ids are local, so no two copies share any."""
    folder = inputs.SCRATCH / f"weka-{count}"
    folder.mkdir(exist_ok=True)
    for file in (inputs.DATA / "traces" / "weka").glob("*.json.gz"):
        data = gzip.decompress(file.read_bytes())
        for copy in range(count):
            renamed = data.replace(b'"id":"', f'"id":"{copy}-'.encode(), 1)
            (folder / f"{copy}-{file.name}").write_bytes(gzip.compress(renamed, compresslevel=6))
    return folder


def _unpack_and_parse(folder: Path) -> None:
    for file in folder.iterdir():
        msgspec.json.decode(gzip.decompress(file.read_bytes()))


def _weka() -> Iterator[Figure]:
    few, many = _weka_copies(1), _weka_copies(10)
    for folder, rounds in (few, 7), (many, 3):
        name = f"{len(list(folder.iterdir()))} of WEKA's files / unpacking them and msgspec parsing them"
        load, parse = (functools.partial(work, folder) for work in (kvsim.load_trace, _unpack_and_parse))
        yield ratio(name, load, parse, "<= 2", rounds)
    code = "import sys, kvsim; kvsim.load_trace(sys.argv[1])"
    many_mib, few_mib = (Process("python", "-c", code, folder).peak_mib() for folder in (many, few))
    peaks = f"{many_mib:,.0f} / {few_mib:,.0f} MiB"
    yield Figure("Ten times WEKA's files: the memory of the process", [many_mib / few_mib], "<= 3", peaks)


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
