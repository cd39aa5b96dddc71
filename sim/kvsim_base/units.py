"""Amounts of memory, as users type and read them."""

import re
from decimal import Decimal

import msgspec

GIB = 1 << 30
_BYTES_PER_UNIT = {
    "B": 1,
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGTP", 1)},
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("KMGTP", 1)},
}
_UNLIMITED_BLOCKS = 1 << 40


class Capacity(msgspec.Struct, frozen=True):
    """An amount of memory, in the unit in which the user gave it."""

    label: str
    amount: int
    unit: str  # bytes, blocks or tokens

    def __str__(self) -> str:
        return self.label

    def blocks(self, block_size: int, block_bytes: int) -> int:
        return self.amount // {"bytes": block_bytes, "tokens": block_size, "blocks": 1}[self.unit]


def capacity(value: object) -> Capacity:
    if isinstance(value, Capacity):
        return value
    label = str(value).strip()
    if label.lower() == "unlimited":
        return Capacity(label, _UNLIMITED_BLOCKS, "blocks")
    if label == "0":
        return Capacity(label, 0, "blocks")
    match = re.fullmatch(r"(\d[\d_]{0,24}(?:\.\d*)?(?:e\d\d?)?|\.\d+)\s*([a-z]*?)s?", label, re.IGNORECASE)
    amount, unit = (Decimal(match[1]), match[2].lower()) if match else (Decimal(0), "")
    sizes = {name.lower(): size for name, size in _BYTES_PER_UNIT.items()} | {"byte": 1}
    if amount * sizes.get(unit, 1) > 2**70:
        raise ValueError("is absurdly large; write `unlimited` for no limit")
    if unit in sizes:
        return Capacity(label, int(amount * sizes[unit]), "bytes")
    if unit in ("block", "token") and amount == int(amount):
        return Capacity(label, int(amount), unit + "s")
    units = ", ".join([*_BYTES_PER_UNIT, "blocks", "tokens"])
    raise ValueError(f"expected an amount with a unit, such as 40GiB or 10000blocks, or `unlimited`. Units: {units}")


def abbreviated_count(value: object) -> object:
    """Reads a number as vLLM and SGLang do, where 8k is 8,000 and 8K is 8,192. Any other value stays as it is."""
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kmgt])", str(value).strip(), re.IGNORECASE)):
        return value
    base = 1024 if match[2].isupper() else 1000
    return int(Decimal(match[1]) * base ** ("kmgt".index(match[2].lower()) + 1))


def format_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 6)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB')[power]}"


def format_flops(count: float) -> str:
    power = min((len(str(int(count))) - 1) // 3, 8)
    return f"{count / 1000**power:.4g} {('', 'k', 'M', 'G', 'T', 'P', 'E', 'Z', 'Y')[power]}FLOP"


def format_ms(ms: float) -> str:
    return f"{ms:.1f} ms" if ms < 100 else f"{ms:.0f} ms" if ms < 10_000 else f"{ms / 1000:,.1f} s"


def format_s(seconds: float) -> str:
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.4g} s"
