"""Times work on a device, and keeps every sample."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import torch

from kvsim.costs.profile import Sample

T = TypeVar("T")
Work = Callable[[], object]


class Bench:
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
        synchronized = {kernel: partial(self._until_done, work) for kernel, work in works.items()}
        return self._record(synchronized, shape, warming_spells=1, spells=11 if len(works) > 1 else 5)

    def device_s(self, kernel: str, work: Work, **shape: int | str) -> float:
        """The median time under sustained load; on a GPU as a CUDA graph, so without host overhead."""
        if self.on_gpu:
            work()  # compiles, which a capture must not
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                work()
            work = graph.replay
        # A GPU under load takes a tenth of a second to drop to the clock rate that its power limit allows.
        return self._record({kernel: work}, shape, warming_spells=8, spells=3)[kernel]

    def verify(self, what: str, right: bool) -> None:
        if not right:
            raise RuntimeError(f"{what} gave a wrong result on {self.device}, so its time would mean nothing")

    def _until_done(self, work: Work) -> None:
        work()
        self.synchronize()

    def _record(
        self, works: Mapping[str, Work], shape: dict[str, int | str], warming_spells: int, spells: int
    ) -> dict[str, float]:
        calls = {}
        for kernel, work in works.items():
            self._mean_s(work, 1)
            once_s = self._mean_s(work, 1)
            calls[kernel] = max(1, min(int(self._spell_s / once_s), 1000))
            self._mean_s(work, max(1, min(int(warming_spells * self._spell_s / once_s), 1000)))
        samples = [Sample(kernel, shape, []) for kernel in works]
        for _ in range(3 if self.quick else spells):
            for sample in samples:
                sample.seconds.append(float(f"{self._mean_s(works[sample.kernel], calls[sample.kernel]):.5g}"))
        self.samples += samples
        return {sample.kernel: sample.median_s for sample in samples}

    def _mean_s(self, work: Work, calls: int) -> float:
        self.synchronize()
        start_s = time.perf_counter()
        for _ in range(calls):
            work()
        self.synchronize()
        return (time.perf_counter() - start_s) / calls
