"""The gated delta rule and the short convolution before it.

A token fades its head's state S by exp(g), corrects it by S += k (b (v - k S))^T, and reads q S. Decodes do just that.
A prefill works in chunks: one kernel solves each chunk on its own, and a second carries the state through them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvsim.kernels.layers.step import Sequence, shared_memory_bytes, table

_CHUNK = 64
_DECODE_ROWS, _DECODE_WARPS = 16, 1  # of a state, in one program
_RUN = tl.constexpr(16)  # tokens that one program convolves


@triton.jit
def _convolve(
    x: tl.tensor,
    x_stride: int,
    taps: tl.tensor,
    histories: tl.tensor,
    runs: tl.tensor,
    out: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    fields = runs + 4 * tl.program_id(0)
    first, offset, tokens, seat = tl.load(fields), tl.load(fields + 1), tl.load(fields + 2), tl.load(fields + 3)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    real = channel < CHANNELS
    x += first.to(tl.int64) * x_stride + channel
    history = histories + seat.to(tl.int64) * 3 * CHANNELS + channel
    before, stride = (
        tl.where(offset == 0, history, x + (offset - 3) * x_stride),
        tl.where(offset == 0, CHANNELS, x_stride),
    )
    a, b, c = tl.load(before, real), tl.load(before + stride, real), tl.load(before + 2 * stride, real)
    tap_a, tap_b = tl.load(taps + channel, real), tl.load(taps + CHANNELS + channel, real)
    tap_c, tap_d = tl.load(taps + 2 * CHANNELS + channel, real), tl.load(taps + 3 * CHANNELS + channel, real)
    for token in tl.range(offset, tl.minimum(offset + _RUN, tokens), num_stages=4):
        d = tl.load(x + token * x_stride, real)
        summed = a * tap_a + b * tap_b + c * tap_c + d * tap_d
        tl.store(out + (first + token).to(tl.int64) * CHANNELS + channel, summed * tl.sigmoid(summed), real)
        a, b, c = b, c, d
    if offset == 0:  # only the program that read the history may replace it
        if tokens > _RUN:
            last = x + (tokens - 1) * x_stride
            a, b, c = tl.load(last - 2 * x_stride, real), tl.load(last - x_stride, real), tl.load(last, real)
        tl.store(history, a, real)
        tl.store(history + CHANNELS, b, real)
        tl.store(history + 2 * CHANNELS, c, real)


@triton.jit
def _unit(x: tl.tensor) -> tl.tensor:
    x = x.to(tl.float32)
    return x * tl.rsqrt(tl.sum(x * x, -1, keep_dims=True) + 1e-6)


@triton.jit
def _fade_and_strength(gates: tl.tensor, real: tl.tensor, HEADS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    fade = -tl.log(1 + tl.exp(tl.load(gates, real, 0.0).to(tl.float32))) / 16
    strength = tl.sigmoid(tl.load(gates + HEADS, real, 0.0).to(tl.float32))
    return tl.where(real, fade, 0.0), tl.where(real, strength, 0.0)


@triton.jit
def _decode(
    qkv: tl.tensor,
    gates: tl.tensor,
    gate_stride: int,
    states: tl.tensor,
    draft_states: tl.tensor,
    sequences: tl.tensor,
    out: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    fields, head = sequences + 4 * tl.program_id(2), tl.program_id(1)
    first, tokens, seat = tl.load(fields).to(tl.int64), tl.load(fields + 1), tl.load(fields + 2).to(tl.int64)
    key, value = tl.arange(0, KEY)[None, :], head * VALUE + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    state = tl.load(states + (seat * HEADS * VALUE + value) * KEY + key).to(tl.float32)
    for token in range(first, first + tokens):
        row = qkv + token * (2 * KEY_HEADS * KEY + HEADS * VALUE)
        query_at = row + head // (HEADS // KEY_HEADS) * KEY + key
        q, k = _unit(tl.load(query_at)), _unit(tl.load(query_at + KEY_HEADS * KEY))
        v = tl.load(row + 2 * KEY_HEADS * KEY + value)
        fade, strength = _fade_and_strength(gates + token * gate_stride + head, tokens > 0, HEADS)
        state *= tl.exp(fade)
        state += strength * (v - tl.sum(state * k, 1, keep_dims=True)) * k
        tl.store(out + token * HEADS * VALUE + value, tl.sum(state * q, 1, keep_dims=True))
        # A draft may be rejected, so the state before it is kept.
        is_last = token == first + tokens - 1
        kept = tl.where(is_last, states + seat * HEADS * VALUE * KEY, draft_states + token * HEADS * VALUE * KEY)
        tl.store(tl.multiple_of(kept, 16) + value * KEY + key, state)


@triton.jit
def _solve_chunk(
    qkv: tl.tensor,
    gates: tl.tensor,
    gate_stride: int,
    chunks: tl.tensor,
    by_key: tl.tensor,
    written: tl.tensor,
    within: tl.tensor,
    fades: tl.tensor,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    chunk, head = tl.program_id(1), tl.program_id(0)
    index, key, value = tl.arange(0, CHUNK), tl.arange(0, KEY)[None, :], tl.arange(0, VALUE)[None, :]
    token, real = tl.load(chunks + 2 * chunk).to(tl.int64) + index, index < tl.load(chunks + 2 * chunk + 1)
    later, earlier, place = index[:, None], index[None, :], chunk.to(tl.int64) * HEADS + head
    row = qkv + token[:, None] * (2 * KEY_HEADS * KEY + HEADS * VALUE)
    query_at = row + head // (HEADS // KEY_HEADS) * KEY + key
    fade, strength = _fade_and_strength(gates + token * gate_stride + head, real, HEADS)
    faded, whole_fade = tl.cumsum(fade), tl.sum(fade)
    between = tl.where(later >= earlier, tl.exp(faded[:, None] - faded[None, :]), 0.0)
    tl.store(fades + place, tl.exp(whole_fade))

    q = _unit(tl.load(query_at, real[:, None], 0.0)).to(tl.bfloat16)
    k = _unit(tl.load(query_at + KEY_HEADS * KEY, real[:, None], 0.0)).to(tl.bfloat16)
    by_key += (3 * place * CHUNK + later) * KEY + key
    tl.store(by_key, q * tl.exp(faded)[:, None])
    tl.store(by_key + CHUNK * KEY, k * tl.exp(whole_fade - faded)[:, None])
    tl.store(within + (place * CHUNK + later) * CHUNK + earlier, tl.dot(q, k.T) * between)

    # Each token's correction depends on the earlier ones. Invert that triangle in blocks that double in size.
    overlaps = (tl.dot(k, k.T) * between * strength[:, None]).to(tl.float16)
    inverse = tl.where(later == earlier, 1.0, tl.where((later ^ earlier) == 1, -overlaps, 0.0)).to(tl.float16)
    for level in tl.static_range(1, 6):
        corner = tl.where((later ^ earlier) >> level == 1, overlaps, 0.0).to(tl.float16)
        inverse = (inverse - tl.dot(tl.dot(inverse, corner).to(tl.float16), inverse)).to(tl.float16)
    solved = inverse * strength[None, :]
    v = tl.load(row + 2 * KEY_HEADS * KEY + head * VALUE + value, real[:, None], 0.0)
    tl.store(written + (place * CHUNK + later) * VALUE + value, tl.dot(solved.to(tl.bfloat16), v))
    tl.store(by_key + 2 * CHUNK * KEY, tl.dot((solved * tl.exp(faded)[None, :]).to(tl.bfloat16), k))


@triton.jit
def _carry_state(
    by_key: tl.tensor,
    written: tl.tensor,
    within: tl.tensor,
    fades: tl.tensor,
    states: tl.tensor,
    sequences: tl.tensor,
    out: tl.tensor,
    HEADS: tl.constexpr,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    fields, head = sequences + 4 * tl.program_id(2), tl.program_id(1)
    first, tokens, seat = tl.load(fields).to(tl.int64), tl.load(fields + 1), tl.load(fields + 2).to(tl.int64)
    first_chunk = tl.load(fields + 3).to(tl.int64)
    index, key = tl.arange(0, CHUNK), tl.arange(0, KEY)
    value = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    state_at = states + ((seat * HEADS + head) * VALUE + value) * KEY + key[:, None]
    state = tl.load(state_at).to(tl.float32)
    for chunk in range(tl.cdiv(tokens, CHUNK)):
        place = (first_chunk + chunk) * HEADS + head
        keyed, row = by_key + (3 * place * CHUNK + index[:, None]) * KEY + key[None, :], place * CHUNK + index[:, None]
        rounded = state.to(tl.bfloat16)
        known = tl.dot(tl.load(keyed + 2 * CHUNK * KEY), rounded)
        corrections = (tl.load(written + row * VALUE + value) - known).to(tl.bfloat16)
        mixed = tl.dot(tl.load(within + row * CHUNK + index[None, :]), corrections, tl.dot(tl.load(keyed), rounded))
        token = chunk * CHUNK + index[:, None]
        tl.store(out + ((first + token) * HEADS + head) * VALUE + value, mixed, token < tokens)
        state = tl.dot(tl.load(keyed + CHUNK * KEY).T, corrections, state * tl.load(fades + place))
    tl.store(state_at, state)


class RecurrencePlan:
    """One batch's tables, for states of [seats, heads, value size, key size]."""

    def __init__(self, sequences: list[Sequence], device: torch.device) -> None:
        runs = [(s.first, offset, s.tokens, s.seat) for s in sequences for offset in range(0, s.tokens, _RUN.value)]
        decodes = [s for s in sequences if s.decodes]
        chunks: list[tuple[int, int]] = []
        prefills = []
        for s in sequences[len(decodes) :]:
            prefills.append((s.first, s.tokens, s.seat, len(chunks)))
            chunks += [(s.first + offset, min(s.tokens - offset, _CHUNK)) for offset in range(0, s.tokens, _CHUNK)]
        self._runs, self._chunks, self._prefills = (table(rows, device) for rows in (runs, chunks, prefills))
        self._decodes = table([(s.first, s.tokens, s.seat, 0) for s in decodes], device)
        self._draft_states = max((s.first + s.tokens for s in decodes if s.tokens > 1), default=1)

    def convolve(self, x: Tensor, taps: Tensor, histories: Tensor) -> Tensor:
        out, channels = x.new_empty(x.shape), x.shape[1]
        grid = len(self._runs), triton.cdiv(channels, 1024)
        _convolve[grid](x, x.stride(0), taps, histories, self._runs, out, channels, 1024)
        return out

    def scan(self, qkv: Tensor, gates: Tensor, states: Tensor) -> Tensor:
        _, heads, value_size, key_size = states.shape
        key_heads, block = (qkv.shape[1] - heads * value_size) // (2 * key_size), min(value_size, 32)
        inputs, sizes = (qkv, gates, gates.stride(0)), (heads, key_size, value_size)
        out = qkv.new_empty(len(qkv), heads, value_size)
        if decodes := len(self._decodes):
            drafts = states.new_empty(self._draft_states, *states.shape[1:])
            grid, rows = (value_size // _DECODE_ROWS, heads, decodes), _DECODE_ROWS
            _decode[grid](*inputs, states, drafts, self._decodes, out, key_heads, *sizes, rows, num_warps=_DECODE_WARPS)
        if chunks := len(self._chunks):
            solved = [qkv.new_empty(chunks, heads, _CHUNK, size) for size in (3 * key_size, value_size, _CHUNK)]
            solved.append(qkv.new_empty(chunks, heads, dtype=torch.float32))
            _solve_chunk[(heads, chunks)](*inputs, self._chunks, *solved, key_heads, *sizes, _CHUNK)
            grid = value_size // block, heads, len(self._prefills)
            stage_bytes = 2 * _CHUNK * (3 * key_size + block + _CHUNK)
            stages = min(max((shared_memory_bytes(qkv.device) - 32768) // stage_bytes, 1), 3)
            _carry_state[grid](*solved, states, self._prefills, out, *sizes, block, _CHUNK, num_stages=stages)
        return out
