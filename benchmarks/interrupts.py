"""Presses Ctrl-C at a few moments of each long command, and prints how it stopped as a Markdown table. POSIX only.

python interrupts.py [WORD ...]    runs only the commands whose names hold one of the words

A command must end within a second, with status 130, and leave neither a traceback nor a process.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

import inputs
from harness import Process

_MOMENTS_S = 0.2, 0.7, 1.5, 3.0
_MOST_DELAY_S = 1.0
_PATIENCE_S = 20.0
_FLEET = "--model llama-3.1-70b --tp 4 --replicas 8"


class Command(NamedTuple):
    verb: str
    subject: Callable[[], object]
    """Makes its first argument."""
    flags: str = ""
    moments_s: tuple[float, ...] = _MOMENTS_S


class Stop(NamedTuple):
    delay_s: float
    status: int
    has_traceback: bool
    leftovers: int


def _long_trace() -> Path:
    return inputs.copies(5)


def _huge_trace() -> Path:
    return inputs.copies(84, 10**6)


def _measurements() -> Path:
    """Made-up latencies, which give a fit as much work as real ones."""
    rows = inputs.conversation_rows()
    return inputs.write("measured.jsonl", (r | {"ttft_ms": 900, "e2e_ms": 900 + 30 * r["output_length"]} for r in rows))


def _baseline() -> Path:
    path = inputs.SCRATCH / "baseline.json"
    Process("kvsim", "compare", _long_trace(), "--policy", "lru,lfu,arc", "--save-baseline", path)()
    return path


COMMANDS = {
    **{
        f"compare, {policy}": Command("compare", _long_trace, f"--policy {policy}")
        for policy in ("lru", "flop-efficiency", "belady", "learned")
    },
    "compare, in workers": Command("compare", _long_trace, "--jobs 2"),
    "compare, sequential": Command("compare", _long_trace, "--mode sequential --jobs 1"),
    "compare, vLLM's CPU tier": Command("compare", _long_trace, "--policy lru --cpu-capacity 1TiB"),
    "compare, write-back": Command("compare", _long_trace, "--policy lru --cpu-capacity 1TiB --cpu-write back"),
    "compare, layer groups": Command("compare", _long_trace, "--policy lru --model gpt-oss-20b"),
    "compare, SGLang": Command("compare", _long_trace, "--policy lru --engine sglang"),
    "compare, a late router": Command("compare", _long_trace, f"--policy lru {_FLEET} --router cache-aware-late"),
    "compare, a report": Command("compare", inputs.conversation, "--report report.html", (*_MOMENTS_S, 5.0)),
    "compare, a million requests": Command("compare", _huge_trace, f"--policy lru {_FLEET}", (1, 3, 5, 7, 9, 12)),
    "curve": Command("curve", _long_trace, "--target 0.9"),
    "plan": Command("plan", inputs.conversation, "--slo ttft_p99_ms=10000"),
    "tune": Command("tune", inputs.conversation, "--policy flop-lru:alpha=0..8"),
    "explain": Command("explain", _long_trace),
    "validate --fit": Command("validate", _measurements, f"{_FLEET} --fit host.json"),
    "check": Command("check", _baseline),
    "inspect, a million requests": Command("inspect", _huge_trace, "", (1, 3, 5, 7)),
    "convert, a million requests": Command("convert", _huge_trace, "--out trace.parquet", (1, 3, 5, 7)),
    "generate": Command("generate", lambda: "agent", "--requests 1000000 --out made.parquet"),
}


def interrupt(command: list[str], after_s: float) -> Stop | None:
    """Signals the command's process group, as a terminal does. None if it had finished by then."""
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, cwd=inputs.SCRATCH, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                if process.wait(after_s):
                    errors.seek(0)
                    sys.exit(f"{' '.join(command)} failed:\n{errors.read().decode()}")
                return None
            children, start_s = psutil.Process(process.pid).children(recursive=True), time.perf_counter()
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_PATIENCE_S)
            delay_s = time.perf_counter() - start_s
            _, leftovers = psutil.wait_procs(children, max(_MOST_DELAY_S - delay_s, 0))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        errors.seek(0)
        return Stop(delay_s, process.wait(), b"Traceback" in errors.read(), len(leftovers))


def measure(name: str, command: Command) -> bool:
    """Prints a command's row, and returns whether it stopped as it should each time."""
    line = Process("kvsim", command.verb, command.subject(), *command.flags.split()).command
    stops = [stop for after_s in command.moments_s if (stop := interrupt(line, after_s))]
    delay_s = max((stop.delay_s for stop in stops), default=0.0)
    statuses = sorted({stop.status for stop in stops})
    tracebacks, leftovers = sum(stop.has_traceback for stop in stops), sum(stop.leftovers for stop in stops)
    is_met = delay_s <= _MOST_DELAY_S and statuses == [130] and not tracebacks and not leftovers
    cells = name, len(stops), f"{delay_s:.2f} s", ", ".join(map(str, statuses)), tracebacks, leftovers
    print("|", *(f"{cell} |" for cell in cells), "|" if is_met else "missed |", flush=True)
    return is_met


if __name__ == "__main__":
    chosen = {name: command for name, command in COMMANDS.items() if any(word in name for word in sys.argv[1:] or [""])}
    if not inputs.DATA.is_dir() or not chosen:
        sys.exit(f"Needs the public traces in KVSIM_TEST_DATA. Commands: {'; '.join(COMMANDS)}")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    print("| Command | Interrupts | Worst delay | Status | Tracebacks | Processes left | |")
    print("|---|--:|--:|---|--:|--:|---|")
    sys.exit(sum(not measure(name, command) for name, command in chosen.items()) > 0)
