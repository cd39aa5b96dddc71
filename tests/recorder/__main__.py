"""Records goldens from the installed vLLM or SGLang, on a CPU, and compares kvsim with them."""

import argparse
import contextlib
import hashlib
import importlib
import json
import logging
import os
import sys
from importlib.metadata import version
from pathlib import Path

from . import draws, goldens


def record(trace_name, trace_bytes, rows, engine="vllm", **settings):
    driver = importlib.import_module(f".{engine}_engine", __package__)
    setup = driver.Setup(**settings)
    trace = {"file": trace_name, "sha256": hashlib.sha256(trace_bytes).hexdigest(), "first_n_requests": len(rows)}
    mode = "sequential" if setup.mode == "sequential" else "scheduler"
    return {"engine": engine, "engine_version": version(engine), "mode": mode, "trace": trace} | driver.record(
        rows, setup
    )


def record_one(arguments):
    """Record one setup on a trace in Mooncake's format."""
    settings = dict(arguments.settings)
    rows = goldens.read_rows(arguments.trace)[: settings.pop("limit", None)]
    _write(
        arguments.out, record(arguments.trace.name.removesuffix(".gz"), arguments.trace.read_bytes(), rows, **settings)
    )
    return 0


def record_again(arguments):
    """Record the setups of goldens again, and name the values that the installed engine gives differently."""
    failures = 0
    for path in arguments.goldens:
        old, rows = goldens.load(path)
        new = record(old["trace"]["file"], b"", rows, **goldens.settings_of(old))
        changed = [name for name, column in old["per_request"].items() if column != new["per_request"][name]]
        changed += [f"total {name}" for name, total in new["totals"].items() if total != old["totals"].get(name, total)]
        changed += [name for name in _LAYOUT if name in old["config"] and old["config"][name] != new["config"][name]]
        print(f"{path.name}: {', '.join(changed) or 'nothing'} changed", flush=True)
        failures += bool(changed)
    return failures


def try_random_setups(arguments):
    """Record seeded random setups, replay each in kvsim, and print the requests that differ."""
    failures = recorded = 0
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        name = f"{arguments.kind}_{seed}"
        rows, settings = _DRAWS[arguments.kind](seed)
        trace = goldens.as_jsonl(rows).encode()
        try:
            golden = record(f"{name}.jsonl", trace, rows, **settings)
        except TimeoutError as error:
            print(f"{name}: nothing to compare, as {error}", flush=True)
            continue
        recorded += 1
        found = goldens.differences(golden, rows)
        finish_order = golden["per_request"].get("finish_ms", range(len(rows)))
        wrong = sorted(found.keys() - {"totals"}, key=finish_order.__getitem__)
        preemptions = golden["totals"].get("preemptions", 0)
        print(f"{name}: {len(wrong)} of {len(rows)} requests differ; {preemptions} preemptions", flush=True)
        if found:
            failures += 1
            print(f"  {settings}\n  totals (engine, kvsim): {found.get('totals', 'equal')}")
            print(*(f"  request {request}: {found[request]}" for request in wrong[: arguments.show]), sep="\n")
        if arguments.out:
            _write(arguments.out / f"{name}.json", golden)
            (arguments.out / f"{name}.jsonl").write_bytes(trace)
    print(f"{recorded - failures} of {recorded} setups are exact")
    return failures


_LAYOUT = ("block_size", "usable_blocks", "bytes_per_block", "groups")
_DRAWS = {
    "vllm": lambda seed: draws.draw_vllm(seed, with_cpu_tier=False),
    "vllm-cpu": lambda seed: draws.draw_vllm(seed, with_cpu_tier=True),
    "vllm-groups": lambda seed: draws.draw_vllm_groups(seed, with_speculation=False),
    "vllm-groups-spec": lambda seed: draws.draw_vllm_groups(seed, with_speculation=True),
    "sglang": draws.draw_sglang,
}


def _write(path, golden):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(golden, separators=(",", ":")) + "\n")


def _setting(text):
    name, value = text.split("=", 1)
    with contextlib.suppress(json.JSONDecodeError):  # what is no number, `true` or `false` stays text
        value = json.loads(value)
    return name, value


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.recorder", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(name, function):
        subparser = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        subparser.set_defaults(run=function)
        return subparser

    one = command("record", record_one)
    one.add_argument("trace", type=Path)
    one.add_argument("out", type=Path, help="the golden to write")
    one.add_argument(
        "settings", type=_setting, nargs="+", help="in kvsim's names: capacity=400blocks stop_tokens=false"
    )
    command("again", record_again).add_argument("goldens", type=Path, nargs="+")
    drawn = command("random", try_random_setups)
    drawn.add_argument("kind", choices=_DRAWS)
    drawn.add_argument("--count", type=int, default=30)
    drawn.add_argument("--seed", type=int, default=0, help="that of the first setup")
    drawn.add_argument("--show", type=int, default=3, help="how many of a setup's differing requests to print")
    drawn.add_argument("--out", type=Path, help="a folder in which to keep each golden with its trace")
    arguments = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1")
    logging.disable(logging.ERROR)  # the engines report at length that they find no GPU
    sys.exit(1 if arguments.run(arguments) else 0)


main()
