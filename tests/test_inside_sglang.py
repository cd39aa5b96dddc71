"""Ranking policies inside the real SGLang, on a CPU."""

import importlib.util
import pkgutil
import tomllib

import pytest

from helpers import ROOT, random_rows

if importlib.util.find_spec("sglang") is None:
    pytest.skip("needs SGLang: pip install --group record-sglang", allow_module_level=True)

from recorder.sglang_engine import Setup, record

ROWS = [row | {"input_length": 512 * len(row["hash_ids"])} for row in random_rows(1, 100)]


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    monkeypatch.setenv("SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND", "python")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pkgutil.resolve_name(project["entry-points"]["sglang.srt.plugins"]["kvsim"])()


def served(policy):
    return record(ROWS, Setup("9000blocks", policy=policy))["per_request"]


@pytest.mark.parametrize("policy", ["lru", "lfu", "fifo", "mru", "slru"])
def test_a_policy_equals_sglangs_own_of_that_name(policy, monkeypatch, caplog):
    monkeypatch.setenv("KVSIM_POLICY", policy)
    own = served(policy)
    assert served("kvsim") == own
    assert policy == "lru" or own != served("lru")
    assert "under LRU" not in caplog.text


def test_a_policy_that_fails_leaves_the_server_under_lru(monkeypatch, caplog):
    monkeypatch.setenv("KVSIM_POLICY", f"{ROOT}/policies/examples/keep_conversations.py:KeepConversations")
    assert served("kvsim") == served("lru")
    assert "SGLang does not tell a policy `lane`" in caplog.text
