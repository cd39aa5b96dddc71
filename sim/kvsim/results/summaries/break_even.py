"""What `kvsim break-even` shows."""

from kvsim.costs.break_even import LONGEST_TOKENS
from kvsim.results.text.captions import Document, replica_gpus
from kvsim.results.text.escaping import terminal_text
from kvsim.results.text.grids import aligned
from kvsim.simulation.scenario import Scenario

_PREFIX_TOKENS = [16 * 4**power for power in range(7)]


def break_even_document(scenario: Scenario) -> Document:
    cpu, disk = scenario.load_versus_recompute("cpu"), scenario.load_versus_recompute("disk")
    size = scenario.memory.block_size
    rows = [
        {
            "prefix_tokens": blocks * size,
            "recompute_ms": cpu.recompute_ns(blocks) / 1e6,
            "cpu_load_ms": cpu.load_ns(blocks) / 1e6,
            "disk_load_ms": disk.load_ns(blocks) / 1e6,
        }
        for blocks in sorted({-(-tokens // size) for tokens in _PREFIX_TOKENS})
    ]
    setup = {name: value for name, value in scenario.settings.plain().items() if name in ("model", "gpu", "tp", "dp")}
    return {
        "schema": 1,
        "config": setup | {"block_size": size, "timing": scenario.timing},
        "cpu_break_even_tokens": cpu.break_even_tokens(),
        "disk_break_even_tokens": disk.break_even_tokens(),
        "results": rows,
    }


def verdict(source: str, tokens: int | None) -> str:
    if tokens is None:
        return f"Recomputing is sooner than loading from {source}, even at {LONGEST_TOKENS:,} tokens."
    return f"Loading from {source} is sooner than recomputing from {tokens:,} tokens on."


def as_text(document: Document) -> str:
    config = document["config"]
    gpus = f"{replica_gpus(config)} x {config['gpu']}"
    lines = [
        f"Setup: {config['model']} on {gpus}, idle, {config['block_size']}-token blocks",
        f"Timing: {config['timing']}",
        verdict("host memory", document["cpu_break_even_tokens"]),
        verdict("disk", document["disk_break_even_tokens"]),
    ]
    rows = [
        [f"{tokens:,}", *(f"{ms:,.2f} ms" for ms in times)] for tokens, *times in map(dict.values, document["results"])
    ]
    header = ["prefix tokens", "recompute", "from host memory", "from disk"]
    return "\n".join([*map(terminal_text, lines), "", aligned([header, *rows], left=0)])
