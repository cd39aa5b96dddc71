"""The policy that a server was started with, and the checks that every adapter makes."""

import importlib.metadata
import logging
import os
from dataclasses import dataclass
from typing import NoReturn, cast

from kvsim.config.plugins import Plugin
from kvsim.config.settings.cache import load_policy
from kvsim.costs.hf_config import load_model
from kvsim.users_code.failures import describe_failure
from kvsim_base.errors import InputError
from kvsim_policies.contract import Context, ModelShape, OfflinePolicy, Policy

GPU_VARIABLE, CPU_VARIABLE, MODEL_VARIABLE = "KVSIM_POLICY", "KVSIM_CPU_POLICY", "KVSIM_MODEL"
TESTED_VERSIONS = {"vllm": "0.35.0", "sglang": "1.0.1"}
FAILURES = (Exception, SystemExit)
"""What a policy may raise without stopping the server."""


@dataclass(frozen=True)
class Deployed:
    """A policy that can run online, with the model that it is told of."""

    plugin: Plugin[Policy]
    model: ModelShape

    @classmethod
    def load(cls, policy: object, model: str | None = None) -> "Deployed":
        plugin = load_policy(policy)
        if isinstance(plugin.prototype, OfflinePolicy):
            raise InputError(f"{plugin} must know the requests to come, so no server can run it; choose another policy")
        if not plugin.prototype.caches:
            raise InputError(f"{plugin} caches nothing; turn the server's prefix caching off instead")
        return cls(plugin, load_model(model) if model else cast(ModelShape, _UnknownModel()))

    @classmethod
    def from_environment(cls, variable: str) -> "Deployed":
        if not os.environ.get(variable):
            raise InputError(f"{variable} names no policy; `kvsim deploy --policy P` prints what to set")
        return cls.load(os.environ[variable], os.environ.get(MODEL_VARIABLE))

    def context(self, capacity_blocks: int, block_size: int) -> Context:
        return Context(capacity_blocks, block_size, seed=0, model=self.model)


class _UnknownModel:
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the policy reads context.model.{name}; name the model with `kvsim deploy --model`")


def warn_if_untested(engine: str, log: logging.Logger) -> None:
    found, tested = importlib.metadata.version(engine), TESTED_VERSIONS[engine]
    if found.partition("+")[0] != tested:
        log.warning(
            f"kvsim's adapter is tested with {engine} {tested} alone, and this is {found}. It relies on the engine's "
            f"internals: watch the log and the hit rate, or install {engine}=={tested}."
        )


def log_fallback(log: logging.Logger, policy: object, cache: str, cause: BaseException | str) -> None:
    error = cause if isinstance(cause, BaseException) else None
    reason = describe_failure(error) if error else cause
    log.error(f"kvsim: {cache} goes on under LRU instead of {policy}: {reason}", exc_info=error)
