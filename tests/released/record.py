"""Made the stored files in this folder. It is run here by the Python of the first release (1613a5b), with torch.

The files stand for what users have kept, so they are never recorded again with later code.
"""

import json
import subprocess
import sys
from pathlib import Path

import surface

_TRACE = "trace.parquet --capacity 1GiB"
BASELINES = {
    "default": "--limit 60",
    "plugins": f"{_TRACE} --policy plugins.py:EveryHook:weight=2 --mode serving,sequential",
    "fleet": f"{_TRACE} --policy lru --replicas 3 --router round-robin,cache-aware,plugins.py:EveryField",
    "tiers": f"{_TRACE} --policy lru --cpu-capacity 2GiB --disk-capacity none,4GiB --cpu-write through,back",
    "swap": f"{_TRACE} --policy lru --preemption swap --speedup 20 --no-reserve-full-isl",
    "token-eviction": f"{_TRACE} --policy lru --token-eviction start=32:recent=128:max=672",
    "hybrid": "trace.parquet --capacity 8GiB --policy lru,flop-efficiency --model marconi-7b",
    "sglang": f"{_TRACE} --engine sglang",
    "marconi": "tokens.jsonl --engine marconi --capacity 1GiB",
    "profile": f"{_TRACE} --policy lru --gpu profile.json",
}


def kvsim(words):
    command = [sys.executable, "-m", "kvsim", *words.split()]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


if not Path("profile.json").exists():
    kvsim("calibrate --device cpu --quick --out profile.json")
kvsim("generate --requests 120 --out trace.parquet")
Path("baselines").mkdir(exist_ok=True)
for name, words in BASELINES.items():
    kvsim(f"compare {words} --save-baseline baselines/{name}.json")
Path("results.json").write_text(kvsim("compare --config experiment.toml"))
snapshot = {
    "signatures": {module: surface.signatures(module) for module in surface.MODULES},
    "flags": {command: surface.flags(kvsim(f"{command} --help")) for command in surface.COMMANDS.split()},
    "keys": {words: surface.keys(json.loads(kvsim(f"{words} --format json"))) for words in surface.JSON_COMMANDS},
}
sections = [
    f'"{section}": {{\n' + ",\n".join(f" {json.dumps(name)}: {json.dumps(x)}" for name, x in entries.items()) + "\n}"
    for section, entries in snapshot.items()
]
Path("surface.json").write_text("{" + ",\n".join(sections) + "}\n")
