"""Times work on a device, and keeps every sample."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from kvsim.costs.profile import Sample

T = TypeVar("T")
Work = Callable[[], object]


class Bench:
    """Times work on a device, and keeps every sample."""

    def __init__(self, device: torch.device, quick: bool) -> None:
        self.device = device
        self.on_gpu = device.type == "cuda"
        self.quick = quick
        self.samples: list[Sample] = []
        self._spell_s = 0.012 if self.on_gpu and not quick else 0.001

    def size(self, gpu: T, cpu: T) -> T:
        return gpu if self.on_gpu else cpu

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)

    def latency_s(self, kernel: str, work: Work, **shape: int | str) -> float:
        """The median time from the call until the device is done, host overhead included."""
        return self.latencies_s({kernel: work}, shape)[kernel]

    def latencies_s(self, works: Mapping[str, Work], shape: dict[str, int | str]) -> dict[str, float]:
        """The same for rivals, which take turns: a host and its PCIe switch are shared, and their speed drifts."""
        calls = {kernel: max(3, self._calls(work)) for kernel, work in works.items()}
        samples = [Sample(kernel, shape, []) for kernel in works]
        for _ in range(7 if len(works) > 1 and not self.quick else 3):
            for sample in samples:
                each_s = [self._mean_s(works[sample.kernel], 1) for _ in range(calls[sample.kernel])]
                sample.seconds.append(rounded(statistics.median(each_s)))
        self.samples += samples
        return {sample.kernel: sample.median_s for sample in samples}

    def device_s(self, kernel: str, work: Work, **shape: int | str) -> float:
        """The median time under sustained load; on a GPU as a CUDA graph, so without host overhead."""
        if self.on_gpu:
            work = _captured(work)
        # A GPU under load takes a tenth of a second to drop to the clock rate that its power limit allows.
        calls = self._calls(work)
        self._mean_s(work, 8 * calls)
        self.samples.append(Sample(kernel, shape, [rounded(self._mean_s(work, calls)) for _ in range(3)]))
        return self.samples[-1].median_s

    def sweep_s(self, cases: Sequence[Sequence[Work]]) -> list[list[float]]:
        """The same for each work of many cases, which go from light to heavy. A case's works take turns.

        After any pause a GPU's clock rate swings by a tenth. So all graphs are made first, and then run down the list
        and up again without a break.
        """
        if not self.on_gpu:
            return [[min(self._mean_s(work, 1) for _ in range(2 if self.quick else 4)) for work in c] for c in cases]
        pool = torch.cuda.graph_pool_handle()
        graphs = [[_captured(work, pool) for work in case] for case in reversed(cases)][::-1]
        rounds = [math.ceil(self._spell_s / sum(_in_turns_s(case, 1))) for case in graphs]
        visits: list[list[list[float]]] = [[] for _ in cases]
        upward = list(range(len(cases)))
        for index in (upward[::-1] + upward) * (1 if self.quick else 2):
            visits[index].append(_in_turns_s(graphs[index], rounds[index]))
        return [[statistics.median(seconds) for seconds in zip(*own, strict=True)] for own in visits]

    def verify(self, what: str, right: bool) -> None:
        if not right:
            raise RuntimeError(f"{what} gave a wrong result on {self.device}, so its time would mean nothing")

    def _calls(self, work: Work) -> int:
        """Warms the work up, and returns how many calls of it fill a spell."""
        self._mean_s(work, 1)
        return max(1, min(int(self._spell_s / self._mean_s(work, 1)), 1000))

    def _mean_s(self, work: Work, calls: int) -> float:
        self.synchronize()
        start_s = time.perf_counter()
        for _ in range(calls):
            work()
        self.synchronize()
        return (time.perf_counter() - start_s) / calls


def _captured(work: Work, pool: Any = None) -> Work:
    work()  # compiles, which a capture must not
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool):
        work()
    return graph.replay


def _in_turns_s(works: Sequence[Work], rounds: int) -> list[float]:
    """The median time of each work, by the GPU's own clock."""
    marks = [_mark()]
    for work in [*works] * rounds:
        work()
        marks.append(_mark())
    torch.cuda.synchronize()
    seconds = [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]
    return [statistics.median(seconds[turn :: len(works)]) for turn in range(len(works))]


def _mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


def rounded(seconds: float) -> float:
    return float(f"{seconds:.5g}")
