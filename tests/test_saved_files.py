"""Files as people save them read like clean ones, and bad ones get a message with the file and the line."""

import gzip
import json
import random
import re

import pyarrow
import pytest

import kvsim
from helpers import SAMPLES, cli, hits, row, write_rows
from kvsim.costs.hf_config import load_model, presets
from kvsim_base import sources

pytestmark = pytest.mark.one_build

JSON_SAMPLES = ["mooncake.jsonl", "aiperf.jsonl", "bailian.jsonl", "lmcache.jsonl", "dynamo.jsonl", "tokens.jsonl"]
CSV_SAMPLES = ["azure.csv", "vidur.csv", "burstgpt.csv", "table.csv"]
ENCODINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: pyarrow.compress(text.encode(), "zstd", asbytes=True),
}
JSON_SPELLINGS = {
    "array": lambda text: json.dumps(list(map(json.loads, text.splitlines()))),
    "indented array": lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=2),
    "numbers in strings": lambda text: "\n".join(
        json.dumps(json.loads(line, parse_int=str, parse_float=str)) for line in text.splitlines()
    ),
    "upper-case keys": lambda text: re.sub(r'"\w+":', lambda key: key[0].upper(), text),
}
CSV_SPELLINGS = {
    "semicolons": lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(",", ";")),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "Requests, March 2024\n,,\n" + text,
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "an empty column": lambda text: text.replace("\n", ",\n"),
}


def same(tmp_path, name, data):
    (tmp_path / "saved").write_bytes(data)
    return kvsim.load_trace(tmp_path / "saved").fingerprint() == kvsim.load_trace(SAMPLES / name).fingerprint()


@pytest.mark.parametrize("name", [*JSON_SAMPLES, *CSV_SAMPLES, "weka/first.json"])
def test_encodings(tmp_path, name):
    text = (SAMPLES / name).read_text()
    assert [how for how, encode in ENCODINGS.items() if not same(tmp_path, name, encode(text))] == []


@pytest.mark.parametrize("name", [*JSON_SAMPLES, *CSV_SAMPLES, "weka/first.json"])
def test_spellings(tmp_path, name):
    text, spellings = (SAMPLES / name).read_text(), CSV_SPELLINGS if name in CSV_SAMPLES else JSON_SPELLINGS
    assert [how for how, spell in spellings.items() if not same(tmp_path, name, spell(text).encode())] == []


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_text_from_windows(tmp_path, encoding):
    text = "durée;prompt_tokens;session\n0;1\u00a0024;José\n2;2\u2019048;Josè\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    trace = kvsim.load_trace(tmp_path / "t.csv", columns="time=durée")
    assert (trace.prompt_tokens.tolist(), trace.conversation.tolist(), trace.duration_s) == ([1024, 2048], [0, 1], 2)


def test_a_config_as_people_save_it(tmp_path):
    fields = presets()["llama-3.1-8b"]
    text = json.dumps(fields)
    variants = [encode(json.dumps(fields, indent=1)) for encode in ENCODINGS.values()]
    for data in variants + [spell(text).encode() for spell in JSON_SPELLINGS.values()]:
        (tmp_path / "config.json").write_bytes(data)
        assert load_model(tmp_path / "config.json").prefill_flops(99) == load_model("llama-3.1-8b").prefill_flops(99)


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("2024-03-14T23:59:58+01:00", "2024-03-14T23:00:01Z", {}),
        ("14/03/2024 23:59:58", "15/03/2024 00:00:01", {}),
        ("3/14/2024 11:59:58 PM", "3/15/2024 12:00:01 AM", {}),
        ("2024-05-03 10:00:00 UTC+2", "2024-05-03 08:00:03 UTC", {}),
        ("2024-11-03 01:59:58 PDT", "2024-11-03 01:00:01 PST", {}),
        ("14 Mar 2024 23:59:58", "15 Mar 2024 00:00:01", {}),
        ("01.02.2024 23:59:58", "02.02.2024 00:00:01", {"date_order": "day-first"}),
    ],
)
def test_dates(tmp_path, first, second, options):
    (tmp_path / "t.csv").write_text(f"TIMESTAMP,ContextTokens,GeneratedTokens\n{first},5,5\n{second},5,5\n")
    assert kvsim.load_trace(tmp_path / "t.csv", **options).duration_s == 3


def test_shuffled_rows_are_sorted_with_a_note(tmp_path):
    lines = (SAMPLES / "bailian.jsonl").read_text().splitlines()
    assert same(tmp_path, "bailian.jsonl", "\n".join(lines[::-1]).encode())
    assert "sorted" in kvsim.load_trace(tmp_path / "saved").origin.notes[0]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ('ids,prompt_tokens,1st_token_ms\n[1],16,3\n"[1, 2]",32,3\n', None),
        ("prompt_tokens;blocks\n16;1\n32;1,2\n", "ids=blocks"),
    ],
)
def test_tables_that_look_like_something_else(tmp_path, text, columns):
    (tmp_path / "t.csv").write_text(text)
    assert hits(kvsim.load_trace(tmp_path / "t.csv", columns=columns, trace_block_size=16)) == [0, 16]


def test_standard_input():
    done = cli("inspect", "-", "--format", "json", stdin=(SAMPLES / "table.csv").read_text())
    assert json.loads(done.stdout)["trace"]["ceiling_hit_tokens"] == 48


@pytest.mark.parametrize("value", [-1, None, float("nan"), float("inf"), 1e30, 10**40, "many", True, [], {}])
@pytest.mark.parametrize("key", ["timestamp", "input_length", "output_length", "hash_ids"])
def test_bad_values_name_their_line(tmp_path, key, value):
    rows = [row([1, index], 600, at=index) for index in range(4)]
    rows[2][key] = value
    with pytest.raises(kvsim.InputError, match=r"t\.jsonl, line 3: "):
        kvsim.load_trace(write_rows(tmp_path / "t.jsonl", rows))
    skipped = kvsim.load_trace(tmp_path / "t.jsonl", skip_bad_rows=True)
    assert (hits(skipped), skipped.origin.notes[0][:20]) == ([0, 512, 512], "Bad rows skipped: 1.")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "is a Git LFS pointer"),
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>404</html>", "is an HTML page"),
        (b"PAR1 and no more", "cut short or damaged"),
        (gzip.compress(b"{}" * 999)[:-9], "cut short or damaged"),
        (b'{"a": 1}', "no known format"),
        (b'{"input_length": 1, "a": ' + b"[" * 99 + b"]" * 99 + b"}", "line 1: nested deeper than the limit"),
        (b"[" * 10**6, "nested deeper than the limit"),
        (b'{"input_length": 30000000}', "expected int <= 20000000"),
        (b"time,prompt_tokens\n1,5\n2\n", "line 3: the row has 1 cells"),
        (b"time,prompt_tokens\n1,5\n2,1.000\n", "line 3: .*thousands or decimals"),
        (b"time,prompt_tokens\n1/2/2024 10:00,5\n1/3/2024 10:00,5\n", "line 2: .*--date-order"),
        (b'time,prompt_tokens\n1,5\n2,"5\n3,5\n', "line 3: a quote opens here"),
        (b'{"timestamp": 0, "input_length": 5}\n{"delay": 9, "input_length": 5}', "line 2: the time is missing"),
        (b"time,prompt_tokens\n23:59:58,5\n", "line 2: the time is '23:59:58'"),
        (b"time;prompt_tokens\n250;5\n4.000;5\n", "line 3: .*thousands or decimals"),
        (b"time,prompt_tokens\n59:58.2,5\n", "line 2: the time is '59:58.2'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_files_that_cannot_be_read(kvsim_cli, tmp_path, data, message):
    (tmp_path / "trace.jsonl").write_bytes(data)
    done = kvsim_cli("inspect", "trace.jsonl")
    assert (done.code, done.err.count("\n")) == (2, 1)
    assert re.search(rf"trace\.jsonl.*{message}", done.err)


@pytest.mark.parametrize(("filler", "message"), [(b"x", "line is longer than"), (b"\n", "unpacks to more than")])
def test_limits_on_size(tmp_path, monkeypatch, filler, message):
    monkeypatch.setattr(sources, "MAX_LINE_BYTES", 1 << 20)
    data = filler * (1 << 23)
    (tmp_path / "t").write_bytes(data if filler == b"x" else pyarrow.compress(data, "zstd", asbytes=True))
    with pytest.raises(kvsim.InputError, match=message):
        kvsim.load_trace(tmp_path / "t")


def mutated(data, rng):
    odd = [b"-1", b"0", b"NaN", b"1e999", b"null", b'""', b"[]", b"{}", b"[[1]]", b'"x"', b"9" * 19, b"1.5", b"true"]
    for _ in range(rng.randint(1, 3)):
        words = list(re.finditer(rb'[\d.]+|"[^"]*"|\[[^][]*\]|\{[^{}]*\}|[^,\n]+?(?=,)', data))
        at = rng.randrange(len(data) + 1)
        start, end = rng.choice(words).span() if words and rng.random() < 0.8 else (at, at + rng.choice([0, 1, 9, 999]))
        data = data[:start] + rng.choice([*odd, b"", rng.randbytes(1), data[at : at + 9]]) + data[end:]
    return data


@pytest.mark.parametrize(
    "name",
    [
        *JSON_SAMPLES,
        *CSV_SAMPLES,
        "weka/first.json",
        "ragpulse/0_trace.jsonl",
        "v1.parquet",
        "sharegpt.json",
        "openai_batch.jsonl",
    ],
)
def test_fuzzing_finds_no_traceback(tmp_path, name, request):
    options = {"tokenizer": request.getfixturevalue("tokenizer")} if name.startswith(("sharegpt", "openai")) else {}
    for side_file in SAMPLES.glob("ragpulse/[1-9]*"):
        (tmp_path / side_file.name).write_bytes(side_file.read_bytes())
    rng, refused = random.Random(name), 0
    for _ in range(150):
        (tmp_path / "t").write_bytes(mutated((SAMPLES / name).read_bytes(), rng))
        options |= {"skip_bad_rows": rng.random() < 0.5, "answers_recur": rng.choice([None, True])}
        try:
            trace = kvsim.load_trace(tmp_path / "t", **options)
        except kvsim.InputError:
            refused += 1
        else:
            assert sum(hits(trace)) <= trace.prompt_tokens.sum()
    assert refused
