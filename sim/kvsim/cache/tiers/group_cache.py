"""The modelled tiers below a pool of layer groups. Compiled."""

from typing import cast

from mypy_extensions import i64

from kvsim.cache.groups.hybrid import HybridGroup, HybridTable
from kvsim.cache.groups.sparse import SparseGroup, sparse
from kvsim.cache.interface import UNSERVABLE
from kvsim.cache.pool.table import BlockTable
from kvsim.cache.sequence import NO_TABLE, Sequence
from kvsim.cache.tiers.copies import Copy, Lease
from kvsim.cache.tiers.group_lookup import GroupLookup
from kvsim.cache.tiers.tiered_cache import LinkedTier, TieredCache
from kvsim_traces.blocks import Lane, Request


class _Stay:
    """What an admitted request has in the tiers, and what it has yet to offer them."""

    def __init__(self, groups: int) -> None:
        self.leases: list[list[Lease]] = []  # for each group of full attention, one in each tier
        self.due: list[BlockTable] = []  # windows and states that it has kept, each from `lo` up to `end`
        self.noted = [0] * groups  # where the last of those ends, for each group


class GroupTieredCache(TieredCache):
    """A tier's block serves one group, as the GPU's does, and holds only what the GPU has cached.

    That is every block of full attention, and the windows and states at kept boundaries. Here `ends` says where a
    request could resume from the GPU alone, and then with each further tier. A copy down pins no blocks on the GPU.
    """

    def __init__(self, group: HybridGroup, tiers: list[LinkedTier], writes_back: bool) -> None:
        super().__init__(group, tiers, writes_back)
        self._hybrid = group
        self._groups = group.members()
        self._lookup = GroupLookup(self._groups, [linked.tier for linked in tiers])
        self._stays: dict[Sequence, _Stay] = {}

    def serve(self, request: Request) -> int:
        self.pool.step += 1
        self.pool.clock.now_ns = request.arrival_ns
        sequence, tokens = Sequence(request, request.arrival_ns), request.reusable_tokens
        if not self.can_ever_fit(sequence, tokens):
            return UNSERVABLE
        self.arrive(sequence)
        self.look_up(sequence)
        ends = self.look_below(sequence)
        self.record_hits(sequence, ends)
        self.extend_hit(sequence, ends[-1])
        hit_tokens = self.admit(sequence)
        if ends[-1] > ends[0]:
            self.load_hit(sequence, 0, 0)
            self._land_all()
        self.compute(sequence, hit_tokens, tokens)
        sequence.tokens += request.output_tokens
        self.write_through(sequence, tokens)
        self._land_all()
        self.release(sequence)
        self.write_back()
        self._land_all()
        return hit_tokens

    def cached_tokens(self, request: Request, path: list[Lane]) -> int:
        paths, depth = self._hybrid.paths(path), len(self.tiers)
        matched = self._lookup.full_match(paths, (request.prompt_tokens - 1) // self.block_size, depth)
        return self._lookup.resume_point(paths, matched, depth) * self.block_size

    # Looking up and loading.

    def look_below(self, sequence: Sequence) -> list[int]:
        """As in vLLM, a prefix that full attention alone finds in a tier makes a junction too."""
        paths = [part.path for part in _parts(sequence)]
        most_blocks, ends = sequence.most_hit_blocks(self.block_size), [sequence.hit_blocks]
        matched = 0
        for depth in range(1, len(self.tiers) + 1):
            matched = self._lookup.full_match(paths, most_blocks, depth)
            ends.append(max(self._lookup.resume_point(paths, matched, depth), ends[-1]))
        if matched > ends[-1] and self._lookup.has_full_attention:
            sequence.junction_blocks = matched
        return ends

    def hit_load_ns(self, sequence: Sequence, hit_blocks: int) -> int:
        """How long it would take to load what the GPU lacks of a hit, behind the copies that are booked."""
        now_ns = ready_ns = self.pool.clock.now_ns
        parts = _parts(sequence)
        ends = [self._lookup.ends(index, parts[index].path, hit_blocks) for index in range(len(parts))]
        for depth in range(len(self.tiers) - 1, -1, -1):
            ready_ns = self.tiers[depth].up.end_ns(sum([hit_blocks - own[depth] for own in ends]), ready_ns)
        return ready_ns - now_ns

    def extend_hit(self, sequence: Sequence, hit_blocks: int) -> None:
        """Has the admission count on a hit that `look_below` found. A block to load costs as much as an idle one."""
        if hit_blocks > sequence.hit_blocks:
            sequence.hit_blocks = hit_blocks
            for index, part in enumerate(_parts(sequence)):
                self._groups[index].count_idle_hits(part, hit_blocks)
                part.idle_hits += hit_blocks - self._lookup.ends(index, part.path, hit_blocks)[0]

    def least_blocks_to_admit(self, sequence: Sequence) -> int:
        """What its whole prefill needs for full attention, whatever the tiers come to hold."""
        blocks = 0
        for index, part in enumerate(_parts(sequence)):
            if not isinstance(self._groups[index], SparseGroup):
                found = self.pool.look_up(part, sequence.most_hit_blocks(self.block_size))
                blocks += self.group.blocks_for(sequence.tokens) - found + part.idle_hits
        return blocks

    def admit(self, sequence: Sequence) -> i64:
        """Pins what the GPU has of the latest lookup's hit, and the rest of its full attention in the tiers."""
        parts = _parts(sequence)
        stay = self._stays[sequence] = _Stay(len(parts))
        self.pool.requests.admit(sequence.request, sequence.arrival_ns)
        for linked in self.tiers:
            linked.tier.pool.requests.admit(sequence.request, sequence.arrival_ns)
        for index, part in enumerate(parts):
            self._groups[index].pin_hit(part, sequence, sequence.hit_blocks)
            if not isinstance(self._groups[index], SparseGroup):
                stay.leases.append(self._lease_rest(part, sequence.hit_blocks))
        sequence.table.end = sequence.hit_blocks
        sequence.allocated_tokens = sequence.hit_blocks * self.block_size
        return sequence.allocated_tokens

    def load_hit(self, sequence: Sequence, lookahead_tokens: int, reserved_tokens: int) -> None:
        """Takes blocks for what the GPU lacks of the hit, and starts to fill them.

        Full attention also takes those for `reserved_tokens`, since others are admitted while the request waits.
        """
        hit_blocks, sources = sequence.hit_blocks, self._stays[sequence].leases.copy()
        for index, part in enumerate(_parts(sequence)):
            if isinstance(self._groups[index], SparseGroup):
                sources.append(_left(self._lease_rest(part, hit_blocks)))
            else:
                self._groups[index].grow(part, sequence, reserved_tokens)
        self.grow(sequence, hit_blocks * self.block_size + lookahead_tokens)
        copies = [Copy(linked.up) for linked in self.tiers]
        for depth, copy in enumerate(copies):
            for leases in sources:
                copy.blocks += hit_blocks - leases[depth].table.lo
                copy.pin(leases[depth])
                if depth:
                    copy.brings += self.tiers[depth - 1].tier.extend(leases[depth - 1].table, hit_blocks)
            if depth:
                copy.then.append(copies[depth - 1])
        self._start_load(sequence, copies[-1], copies[0], hit_blocks)

    # Storing.

    def cache_blocks(self, sequence: Sequence, from_token: i64, to_token: i64) -> None:
        super().cache_blocks(sequence, from_token, to_token)
        if not self.writes_back:
            self._note_kept(sequence)

    def write_through(self, sequence: Sequence, tokens: int) -> None:
        if self.writes_back:
            return
        if tokens > sequence.prompt_tokens:  # it has finished, and the state after its answer is cached only now
            self.group.prepare_release(sequence.table, sequence)
            self._note_kept(sequence)
        stay, copies, hi = self._stays[sequence], self._copies_down(), tokens // self.block_size
        for leases in stay.leases:
            for depth, linked in enumerate(self.tiers):
                copies[depth].carry(linked.tier.extend_back(leases[depth]))
            self._store(leases, hi, copies)
        for kept in stay.due:
            if kept.lo < hi:
                leases = [linked.tier.lease(kept, kept.lo, kept.lo) for linked in self.tiers]
                kept.lo = min(kept.end, hi)
                self._store(_left(leases), kept.lo, copies)
        stay.due = [kept for kept in stay.due if kept.lo < kept.end]
        self._send(copies[0])

    def release(self, sequence: Sequence) -> None:
        self.group.release(sequence.table, sequence)
        sequence.table = NO_TABLE
        for leases in self._stays.pop(sequence).leases:
            for lease in _left(leases):
                lease.table.output_tokens = sequence.tokens - sequence.prompt_tokens
                lease.release_if_unused()

    def _lease_rest(self, part: BlockTable, hit_blocks: int) -> list[Lease]:
        """Pins in each tier what it has of a hit, going on from what a group has pinned on the GPU."""
        leases: list[Lease] = []
        lo = part.end
        for linked in self.tiers:
            hi = linked.tier.look_up(part.path, lo, hit_blocks)
            leases.append(linked.tier.lease(part, lo, hi))
            lo = hi
        return leases

    def _note_kept(self, sequence: Sequence) -> None:
        """Notes the windows and states that have been cached since the last call, before they slide away."""
        stay = self._stays[sequence]
        for index, part in enumerate(_parts(sequence)):
            if isinstance(self._groups[index], SparseGroup):
                for stretch in sparse(part).stretches:
                    if (lo := max(stretch.lo, stay.noted[index])) < stretch.end:
                        kept = BlockTable(part.request, part.path, part.prompt_tokens, lo)
                        kept.end = stay.noted[index] = stretch.end
                        stay.due.append(kept)


def _left(leases: list[Lease]) -> list[Lease]:
    """Has these leases end with the last copy that pins them."""
    for lease in leases:
        lease.has_left = True
    return leases


def _parts(sequence: Sequence) -> list[BlockTable]:
    return cast(HybridTable, sequence.table).parts
