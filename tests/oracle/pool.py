"""vLLM's pool, and one prompt at a time through it."""

import math
from dataclasses import dataclass


@dataclass(eq=False)
class Block:
    name: object = None
    position: int = 0
    refs: int = 0
    hits: int = 0
    born: int = 0
    step: int = 0
    parent: object = None


class Pool:
    """LRU: blocks are taken from the front of one free queue."""

    def __init__(self, capacity):
        self.queue = [Block() for _ in range(capacity)]
        self.copies = {}
        self.namings = 0
        self.step = 0
        self.taken = []  # the named blocks that were evicted

    def lookup(self, names):
        found = []
        for name in names:
            if not self.copies.get(name):
                break
            found.append(self.copies[name][0])
        return found

    def pin(self, blocks):
        for block in blocks:
            if block.refs == 0:
                self.queue.remove(block)
            block.refs += 1
            block.hits += 1
            block.step = self.step
            block.parent = None

    def take(self, count):
        empty = [block for block in self.queue if block.name is None][:count]
        for block in empty:
            self.queue.remove(block)
        if count > len(empty):
            self.evict(count - len(empty))
        return [Block(refs=1) for _ in range(count)]

    def evict(self, count):
        for _ in range(count):
            self.forget(self.victim())

    def victim(self):
        return self.queue[0]

    def forget(self, block):
        self.queue.remove(block)
        self.copies[block.name].remove(block)
        self.taken.append(block)

    def leaves(self):
        parents = {block.parent for block in self.queue}
        return [block for block in self.queue if block not in parents]

    def name(self, table, names):
        self.namings += 1
        for position, (block, name) in enumerate(zip(table, names, strict=False)):
            if block.name is None:
                block.name, block.position, block.born, block.step = name, position, self.namings, self.step
                self.copies.setdefault(name, []).append(block)

    def release(self, table):
        for index, block in reversed(list(enumerate(table))):
            block.refs -= 1
            if block.refs == 0:
                block.parent = table[index - 1] if index else None
                self.queue.insert(len(self.queue) if block.name else 0, block)
                if block.name and not self.keeps(block):
                    self.forget(block)
                    self.queue.insert(0, Block())

    def keeps(self, block):
        return True


class Fifo(Pool):
    def victim(self):
        return min(self.leaves(), key=lambda block: block.born)


class Lfu(Pool):
    def victim(self):
        return min(self.leaves(), key=lambda block: block.hits)


class RefZero(Pool):
    def keeps(self, block):
        return False


class Megatron(Pool):
    """On a transformer, scaled efficiency is scaled depth. The weight is irrational, so only true ties tie."""

    ALPHA = math.sqrt(2)
    leaves_only = False

    def keeps(self, block):
        return block.name[0] != "answer"

    def evict(self, count):
        def scaled(key):
            low, high = min(map(key, self.queue)), max(map(key, self.queue))
            return {block: (key(block) - low) / (high - low or 1) for block in self.queue}

        recency, depth = scaled(lambda block: block.step), scaled(lambda block: block.position)
        for _ in range(count):
            candidates = self.leaves() if self.leaves_only else self.queue
            self.forget(min(candidates, key=lambda b: (recency[b] + self.ALPHA * depth[b], -b.position, b.born)))


class MegatronLeaves(Megatron):
    leaves_only = True


POOLS = {
    "lru": Pool,
    "fifo": Fifo,
    "lfu": Lfu,
    "ref-zero": RefZero,
    f"flop-efficiency:alpha={Megatron.ALPHA}": Megatron,
    f"flop-efficiency:alpha={Megatron.ALPHA}:leaves=true": MegatronLeaves,
}


def block_names(index, row, size, id_tokens):
    names = []
    for position in range((row["input_length"] + row["output_length"]) // size):
        end = (position + 1) * size
        prefix = tuple(row["hash_ids"][: math.ceil(end / id_tokens)])
        names.append((prefix, position) if end <= row["input_length"] else ("answer", index, position))
    return names


def sequential(rows, pool, size, id_tokens):
    capacity, hits = len(pool.queue), []
    for pool.step, row in enumerate(rows):
        length, names = row["input_length"], block_names(pool.step, row, size, id_tokens)
        if math.ceil(length / size) > capacity:
            hits.append(0)
            continue
        table = pool.lookup(names[: (length - 1) // size])
        hits.append(len(table) * size)
        pool.pin(table)
        table += pool.take(math.ceil(length / size) - len(table))
        pool.name(table, names[: length // size])
        pool.release(table)
    return hits
