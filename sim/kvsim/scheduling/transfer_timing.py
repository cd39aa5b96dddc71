"""When the loads and stores of vLLM's CPU tier end: in the links' time, or after a number of steps. Compiled."""

from kvsim.cache.records import NEVER
from kvsim.cache.tiers.chunk_store import ChunkStore, Transfer
from kvsim.cache.tiers.copies import Link
from kvsim.scheduling.step import Step


class TransferTiming:
    """Times one replica's transfers, and has the store land them."""

    def __init__(self, store: ChunkStore, down: Link, up: Link) -> None:
        self.store = store
        self.down = down
        self.up = up
        self.wake_ns = NEVER  # when to plan again, even if nothing else happens

    def start(self, transfer: Transfer, step: Step) -> None:
        """The step that is being planned brings a transfer."""
        raise NotImplementedError

    def flush(self, transfer: Transfer, step: Step) -> None:
        """The step that is being planned must wait for a store."""
        raise NotImplementedError

    def end_plan(self, step: Step, awaits_copy: bool) -> None:
        """The step is planned. `awaits_copy` says that some request can go on only when a transfer has landed."""

    def launch(self, step: Step) -> None:
        """The step now has its times."""

    def complete(self, step: Step) -> bool:
        """The step has ended. Returns whether transfers landed with it."""
        return False

    def needs_step(self) -> bool:
        """Whether to plan a step for the sake of transfers alone."""
        raise NotImplementedError

    def load_ns(self, blocks: int) -> int:
        """How long a load would take from now."""
        raise NotImplementedError


class LinkTiming(TransferTiming):
    """A load joins its link's queue when its step starts, and a store when its step ends."""

    def __init__(self, store: ChunkStore, down: Link, up: Link) -> None:
        super().__init__(store, down, up)
        self._clock = store.pool.clock
        self._planned: list[Transfer] = []
        self._flushed_ns = 0  # the end of the latest store that anything had to wait for
        self._awaits_copy = False

    def start(self, transfer: Transfer, step: Step) -> None:
        self._planned.append(transfer)

    def flush(self, transfer: Transfer, step: Step) -> None:
        if transfer.end == NEVER:  # it cannot wait for the end of the step that waits for it
            self._planned.remove(transfer)
            self._book(transfer, self.down, self._clock.now_ns)
        self._flushed_ns = max(self._flushed_ns, transfer.end)

    def end_plan(self, step: Step, awaits_copy: bool) -> None:
        step.not_before_ns = self._flushed_ns
        self._awaits_copy = awaits_copy

    def launch(self, step: Step) -> None:
        for transfer in self._planned:
            if transfer.is_load:
                self._book(transfer, self.up, max(step.start_ns, self._flushed_ns))
            else:
                self._book(transfer, self.down, step.end_ns)
        self._planned.clear()
        self.wake_ns = self.store.next_landing_ns() if self._awaits_copy else NEVER

    def needs_step(self) -> bool:
        return NEVER < self.wake_ns <= self._clock.now_ns

    def load_ns(self, blocks: int) -> int:
        """It would queue behind the loads that are booked, and behind those of this plan."""
        ahead_ns = sum([self.up.duration_ns(load.blocks) for load in self._planned if load.is_load])
        return self.up.end_ns(blocks, self._clock.now_ns) - self._clock.now_ns + ahead_ns

    def _book(self, transfer: Transfer, link: Link, ready_ns: int) -> None:
        self.store.land_at(transfer, link.book(transfer.blocks, ready_ns))


class StepTiming(TransferTiming):
    """A transfer ends a fixed number of steps after the one that starts it. A store starts one step late, as in vLLM.

    Empty steps count, and they take time while a transfer is under way. The links only count the traffic.
    """

    def __init__(self, store: ChunkStore, down: Link, up: Link, steps: int, step_ns: int) -> None:
        super().__init__(store, down, up)
        self._steps = steps
        self._step_ns = step_ns
        self._under_way: list[Transfer] = []
        self._awaits_other_replica = False

    def start(self, transfer: Transfer, step: Step) -> None:
        transfer.end = step.number + self._steps + (0 if transfer.is_load else 1)
        (self.up if transfer.is_load else self.down).book(transfer.blocks, self.store.pool.clock.now_ns)
        self._under_way.append(transfer)

    def flush(self, transfer: Transfer, step: Step) -> None:
        transfer.end = min(transfer.end, step.number)

    def end_plan(self, step: Step, awaits_copy: bool) -> None:
        self._awaits_other_replica = awaits_copy and self.store.transfers > len(self._under_way)
        latest_end = step.number + self._steps  # of a transfer that has started
        is_copying = any(step.number < transfer.end <= latest_end for transfer in self._under_way)
        step.takes_time = is_copying or self._awaits_other_replica

    def complete(self, step: Step) -> bool:
        ended = [transfer for transfer in self._under_way if transfer.end <= step.number]
        for transfer in ended:
            self._under_way.remove(transfer)
            self.store.land(transfer)
        return bool(ended)

    def needs_step(self) -> bool:
        return bool(self._under_way) or self._awaits_other_replica

    def load_ns(self, blocks: int) -> int:
        return self._steps * self._step_ns
