"""`kvsim convert`, `inspect`, `generate` and `fetch`."""

import contextlib
import dataclasses
import hashlib
import http.server
import json
import random
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kvsim
from helpers import SAMPLES, hits, random_rows, row, seeds, trace_of, write_rows
from kvsim_base.files import cache_folder
from kvsim_traces.fetch import PUBLIC_TRACES

NAMES = ["mooncake.jsonl", "aiperf.jsonl", "weka", "ragpulse", "tokens.jsonl", "burstgpt.csv", "lmcache.jsonl"]


@pytest.mark.parametrize("name", NAMES)
def test_parquet_holds_the_whole_trace(kvsim_cli, name):
    assert kvsim_cli("convert", SAMPLES / name, "--out", "t.parquet").code == 0
    original, stored = kvsim.load_trace(SAMPLES / name), kvsim.load_trace("t.parquet")
    assert (stored.fingerprint(), stored.origin.assumptions) == (original.fingerprint(), original.origin.assumptions)


def test_parquet_holds_no_text(kvsim_cli, tmp_path):
    rows = [row(["secret"], 512, session_id="secret", model="secret"), {"input_length": "secret"}]
    kvsim_cli("convert", write_rows(tmp_path / "secret.jsonl", rows), "t.parquet", "--skip-bad-rows")
    schema = pyarrow.parquet.read_schema("t.parquet")
    assert set(schema.types) == {pyarrow.int64()}
    assert "secret" not in str(schema.metadata)


def test_parquet_of_format_1_still_opens():
    assert (
        kvsim.load_trace(SAMPLES / "v1.parquet").fingerprint()
        == kvsim.load_trace(SAMPLES / "aiperf.jsonl").fingerprint()
    )


def test_parquet_from_a_later_release_is_refused(tmp_path):
    table = pyarrow.parquet.read_table(SAMPLES / "v1.parquet")
    pyarrow.parquet.write_table(table.replace_schema_metadata({"kvsim": '{"format_version": 99}'}), tmp_path / "t")
    with pytest.raises(kvsim.InputError, match="upgrade kvsim"):
        kvsim.load_trace(tmp_path / "t")


@pytest.mark.one_build
@pytest.mark.filterwarnings("ignore:Parquet holds no text")
@pytest.mark.parametrize("written", ["by the first release", "today"])
def test_a_flipped_bit_in_parquet_changes_nothing_or_is_refused(tmp_path, written):
    path = tmp_path / "t.parquet"
    rows = [r | {"priority": index % 3, "kind": "chat"} if index % 2 else r for index, r in enumerate(random_rows(1))]
    trace_of(rows, 8).save(path)
    whole = (path if written == "today" else SAMPLES / "v1.parquet").read_bytes()

    def loaded(data):
        path.write_bytes(data)
        trace = kvsim.load_trace(path)
        return trace.checksum(), trace.origin

    expected, changed = loaded(whole), []
    for bit in random.Random(0).sample(range(8 * len(whole)), 1500):
        data = bytearray(whole)
        data[bit // 8] ^= 1 << bit % 8
        with contextlib.suppress(kvsim.InputError):
            if loaded(data) != expected:
                changed.append(bit)
    assert changed == []


def test_parquet_that_holds_fewer_rows_than_it_says_is_refused(tmp_path):
    """The footer counts the rows for the file, for the row group and for each column. One is lowered at a time."""
    whole, rows_read = (SAMPLES / "v1.parquet").read_bytes(), set()
    for count in re.finditer(b"\x16\x06", whole):  # Thrift for a next field that is the 64-bit number 3
        (tmp_path / "t").write_bytes(whole[: count.start()] + b"\x16\x04" + whole[count.end() :])
        with contextlib.suppress(kvsim.InputError):
            rows_read.add(len(kvsim.load_trace(tmp_path / "t")))
            continue
        rows_read.add("refused")
    assert rows_read - {3} == {"refused"}


def test_parquet_files_merge_without_sharing():
    assert hits(kvsim.load_trace([SAMPLES / "v1.parquet"] * 2)) == [0, 0, 512, 512, 1024, 1024]


@given(seed=seeds, name=st.sampled_from(["t.parquet", "t.jsonl", "t.jsonl.gz", "t.jsonl.zst"]))
def test_a_saved_trace_gives_the_same_hits(tmp_path_factory, seed, name):
    trace, path = trace_of(random_rows(seed), 8), tmp_path_factory.mktemp("saved") / name
    trace.save(path)
    assert hits(kvsim.load_trace(path), blocks=20, block_size=8) == hits(trace, blocks=20, block_size=8)


def test_inspect(kvsim_cli, tmp_path):
    write_rows(tmp_path / "t.jsonl", [row([1, 2]), row([3, 4, 5], at=1000), row([1, 2, 6], at=4000)])
    trace = json.loads(kvsim_cli("inspect", "t.jsonl", "--format", "json").out)["trace"]
    assert (trace["working_set_blocks"], trace["ceiling_hit_rate"], trace["requests_per_s"]) == (6, 0.25, 0.75)
    assert (trace["reuse_time_s"]["p50"], trace["reuse_distance_tokens"]["max"]) == (4, 5 * 16)
    assert "Ceiling: 25.00%" in kvsim_cli("inspect", "t.jsonl").out


def test_inspect_names_the_attributes(kvsim_cli, tmp_path):
    write_rows(tmp_path / "with.jsonl", [row([1]) | {"priority": 2}, row([2], at=1000) | {"kind": "chat"}])
    write_rows(tmp_path / "without.jsonl", [row([1]), row([2], at=1000)])
    for name, attributes in (("with.jsonl", ["kind", "priority"]), ("without.jsonl", [])):
        assert json.loads(kvsim_cli("inspect", name, "--format", "json").out)["trace"]["attributes"] == attributes
    assert "Attributes: kind, priority" in kvsim_cli("inspect", "with.jsonl").out
    assert "Attributes" not in kvsim_cli("inspect", "without.jsonl").out


@pytest.mark.parametrize("workload", ["chat", "agent", "rag", "shared-prefix"])
def test_generate(kvsim_cli, workload):
    texts = [kvsim_cli("generate", workload, "--requests", 200, "--seed", seed).out for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    written = trace_of(list(map(json.loads, texts[0].splitlines())), None)
    assert hits(written) == hits(kvsim.generate(workload, requests=200, seed=1))
    assert sum(hits(written)) > 0.1 * written.prompt_tokens.sum()


@pytest.mark.parametrize(("arrivals", "least", "most"), [("poisson", 0.9, 1.1), ("bursty", 3, 5)])
def test_arrivals(arrivals, least, most):
    gaps_s = np.diff(kvsim.generate("rag", requests=5000, rate=2, arrivals=arrivals).arrival_ns) / 1e9
    assert gaps_s.mean() == pytest.approx(0.5, rel=0.15)
    assert least < gaps_s.std() / gaps_s.mean() < most


BODY = (SAMPLES / "mooncake.jsonl").read_bytes()


@pytest.fixture
def publisher(monkeypatch):
    """A server on loopback, to which the trace `test` points."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = server.replies.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = {
            "folder_url": f"http://127.0.0.1:{server.server_port}",
            "files": {"t": hashlib.sha256(BODY).hexdigest()},
        }
        monkeypatch.setitem(PUBLIC_TRACES, "test", dataclasses.replace(PUBLIC_TRACES["ragpulse"], **place))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(time, "sleep", lambda _: None)  # the wait before a retry
        yield server
        server.shutdown()


def test_fetch_downloads_once(kvsim_cli, publisher):
    publisher.replies = [(200, BODY, None)]
    first, second = kvsim_cli("fetch", "test"), kvsim_cli("fetch", "test")
    assert (Path(first.out.strip()).read_bytes(), second.out) == (BODY, first.out)
    assert "Licence: MIT" in first.err


def test_fetch_tries_again_and_replaces_a_damaged_copy(kvsim_cli, publisher):
    publisher.replies = [(503, b"", None), (200, BODY[:99], len(BODY)), (200, BODY, None), (200, BODY, None)]
    path = Path(kvsim_cli("fetch", "test").out.strip())
    assert path.read_bytes() == BODY
    path.write_bytes(BODY[:-1])
    assert (kvsim_cli("fetch", "test").code, path.read_bytes()) == (0, BODY)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have their own places")
def test_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("KVSIM_CACHE", "~/own")
    assert cache_folder() == tmp_path / "own"
    monkeypatch.delenv("KVSIM_CACHE")
    assert cache_folder() == tmp_path / "xdg" / "kvsim"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == tmp_path / ".cache" / "kvsim"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, b"", None), "404"),
        ((200, BODY[:99], len(BODY)), "99 bytes read"),
        ((200, BODY + b"\n", None), "checksum"),
        ((200, b"<html>Sign in</html>", None), "HTML page"),
        ((200, b"version https://git-lfs.github.com/spec/v1\n", None), "Git LFS pointer"),
        ((200, b"", None), "is empty"),
    ],
    ids=["missing", "cut", "changed", "page", "pointer", "empty"],
)
def test_a_failed_download_leaves_nothing(kvsim_cli, publisher, reply, message):
    publisher.replies = [reply] * 3
    done = kvsim_cli("fetch", "test")
    assert (done.code, done.err.count("\n")) == (2, 2)  # the licence, and the error
    assert message in done.err
    assert [path for path in cache_folder().rglob("*") if path.is_file()] == []
