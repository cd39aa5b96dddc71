"""The step and copy times of kvsim's first release, so that the baselines that it stored replay to the token."""

from kvsim.costs.all_reduce import link_s
from kvsim.costs.gpu import Gpu, shipped_profile
from kvsim.costs.profile import Profile
from kvsim.costs.roofline import Roofline
from kvsim.costs.step import attention_pairs
from kvsim.costs.timing import Timing

_FLOPS_SHARE = 0.6
_BANDWIDTH_SHARE = 0.85
_LAYER_START_S = 25e-6
_KERNEL_START_S = 8e-6


class _PlainRoofline(Roofline, frozen=True):
    def dense(self, tokens: int) -> float:
        model = self.model
        unused_share = (1 - model.active_experts / max(model.experts, 1)) ** (tokens * self.expert_ranks)
        read_bytes = model.expert_weights * model.bytes_per_expert_weight * (1 - unused_share) / self.expert_ranks
        read_bytes += model.shared_weights * model.bytes_per_weight
        starts_s = (model.attention_layers + model.mamba_layers) * _LAYER_START_S
        return starts_s + self._seconds(tokens * model.flops_per_token, read_bytes)

    def sampling(self, rows: int) -> float:
        weights = self.model.head_weights
        return _KERNEL_START_S + self._seconds(2 * rows * weights, weights * self.model.bytes_per_head_weight)

    def decode(self, sequences: int) -> float:
        return self.model.attention_layers * _KERNEL_START_S

    def chunk(self, tokens: int) -> float:
        return self.decode(1) + self._attention_s(attention_pairs(tokens, 0), tokens)

    def all_reduce(self, tokens: int) -> float:
        sent_bytes = 2 * (self.tp - 1) / self.tp * tokens * self.model.hidden_size * 2
        return 0.0 if self.tp == 1 else self._reductions * link_s(self.gpu, sent_bytes)

    def _attention_s(self, pairs: int, kv_tokens: int) -> float:
        return self._seconds(pairs * self._context.flops_per_pair, kv_tokens * self._context.read_bytes)

    def _seconds(self, flops: float, moved_bytes: float) -> float:
        arithmetic_s = flops / (self.gpu.flops_per_s * _FLOPS_SHARE)
        return max(arithmetic_s, moved_bytes / (self.gpu.memory_bytes_per_s * _BANDWIDTH_SHARE)) / self.tp


class FirstTiming(Timing, frozen=True):
    estimate = _PlainRoofline

    @staticmethod
    def profile_of(gpu: Gpu) -> Profile | None:
        return gpu.own_profile or shipped_profile(f"first/{gpu.name}")

    def _all_reduce_is_measured(self) -> bool:
        return False
