"""The Trace that users hold: its columns, with the means to show, save, identify and replay them."""

import dataclasses
import json
import os
import warnings
from collections.abc import Iterable, Iterator

import numpy as np

from kvsim_base.garbage import gc_paused
from kvsim_traces.blocks import BlockedTrace
from kvsim_traces.columns import LANE_COLUMNS, NS_PER_S, REQUEST_COLUMNS, Column, TraceColumns, previous_turn, scale_ns

__all__ = ["NS_PER_S", "Column", "Trace", "previous_turn", "scale_ns"]


class Trace(TraceColumns):
    """Requests in arrival order, and the prefixes that they share. Get one from `load_trace` or `generate`."""

    def __repr__(self) -> str:
        return (
            f"{self.origin.name} ({self.origin.format}): {len(self):,} requests, "
            f"{int(self.prompt_tokens.sum()):,} prompt tokens, {self.duration_s:,.1f} s"
        )

    def _repr_html_(self) -> str:
        import html

        remarks = "".join(f"<li>{html.escape(line)}</li>" for line in self.origin.notes + self.origin.assumptions)
        return f"<p><b>Trace</b> {html.escape(repr(self))}</p><ul>{remarks}</ul>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes kvsim's Parquet form, or Mooncake JSON lines, as the name ends."""
        from kvsim_traces.storage.save import save_trace

        for note in save_trace(self, path):
            warnings.warn(note, stacklevel=2)

    @gc_paused()
    def blocks(self, block_size: int, speedup: float = 1.0, lookahead_tokens: int = 0) -> BlockedTrace:
        """Cuts the requests into blocks of this many tokens, which is the form that a simulation replays."""
        return BlockedTrace(
            block_size,
            scale_ns(self.arrival_ns, speedup).tolist(),
            np.maximum(self.prompt_tokens, 1).tolist(),  # a logged failure may have none, yet takes a step
            self.output_tokens.tolist(),
            self.tip.tolist(),
            self.lane_parent.tolist(),
            self.lane_start.tolist(),
            self.answers_recur,
            lookahead_tokens,
        )

    def fingerprint(self) -> str:
        """Returns a hash of the requests' times, lengths and sharing, whatever the file's name or encoding.

        Stored baselines hold it, so it never changes. It leaves attributes to `attributes_fingerprint`.
        """
        return dataclasses.replace(self, attributes={}).canonical().checksum()

    def attributes_fingerprint(self) -> str | None:
        """Returns a hash of its priorities and kinds, or None if it has neither. Stored baselines hold this too."""
        values = {name: self.attributes[name].values() for name in ("priority", "kind") if name in self.attributes}
        return _sha256([json.dumps(values, sort_keys=True).encode()]) if values else None

    def checksum(self) -> str:
        """Returns a hash of the columns and attributes as they are. It is quick, but equal traces may differ in it."""
        return _sha256(self._as_bytes())

    def _as_bytes(self) -> Iterator[bytes]:
        yield bytes([self.answers_recur])
        for name in REQUEST_COLUMNS + LANE_COLUMNS:
            yield getattr(self, name).astype("<i8").tobytes()
        for name, attribute in sorted(self.attributes.items()):
            yield json.dumps([name, attribute.labels]).encode() + attribute.column.astype("<i8").tobytes()


def _sha256(parts: Iterable[bytes]) -> str:
    import hashlib  # it loads OpenSSL, which most runs never need

    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
