"""The host beside the GPU: what a server's front end and its engine's Python add to latency."""

import json
import os

import msgspec
from msgspec.structs import asdict, replace

from kvsim.costs.model import Model
from kvsim.costs.step import HostCost
from kvsim_base.errors import brief, unknown
from kvsim_base.files import check_version, write_text
from kvsim_base.json_files import read_object
from kvsim_base.sources import open_source

FORMAT_VERSION = 1
_SAMPLED_VOCABULARY = 100_000
_LARGEST_PARAMETER = 1e5


class Host(msgspec.Struct, frozen=True):
    """The times of a server's work outside the model's own kernels. See docs/how-it-works/latency.md."""

    name: str

    # The front end, which speaks HTTP.
    request_ms: float = 0.0
    prompt_token_us: float = 0.0
    streamed_token_us: float = 0.0

    # The engine. It plans a step, and then launches it as one CUDA graph, in pieces, or kernel by kernel.
    plan_ms: float = 0.0
    plan_sequence_us: float = 0.0
    graph_launch_ms: float = 0.0
    piecewise_kernel_us: float = 0.0
    eager_kernel_us: float = 0.0

    sample_us: float = 0.0
    """What the engine's sampler adds to a step, for each sequence and each 100,000 entries of the vocabulary."""

    def __str__(self) -> str:
        return self.name

    @property
    def is_users(self) -> bool:
        return self.name not in HOSTS

    def parameters(self) -> dict[str, float]:
        return {name: value for name, value in asdict(self).items() if name != "name"}

    def changed(self, **parameters: float) -> "Host":
        return replace(self, name="custom", **parameters)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(path, json.dumps({"format_version": FORMAT_VERSION} | self.parameters(), indent=1) + "\n")

    def sampling_s(self, rows: int, model: Model) -> float:
        return rows * self.sample_us / 1e6 * model.vocabulary / _SAMPLED_VOCABULARY

    def cost(self, model: Model, graph_tokens: int) -> HostCost:
        """Works out its times for a model whose steps of up to `graph_tokens` are captured in CUDA graphs."""
        graph_ns = self.graph_launch_ms * 1e6
        return HostCost(
            request_ns=round(self.request_ms * 1e6),
            prompt_token_ns=round(self.prompt_token_us * 1e3),
            streamed_token_ns=round(self.streamed_token_us * 1e3),
            plan_ns=round(self.plan_ms * 1e6),
            plan_sequence_ns=round(self.plan_sequence_us * 1e3),
            graph_tokens=graph_tokens,
            graph_ns=round(graph_ns),
            piecewise_ns=round(graph_ns + model.kernels * self.piecewise_kernel_us * 1e3),
            eager_ns=round(graph_ns + model.kernels * self.eager_kernel_us * 1e3),
        )


HOSTS = {
    host.name: host
    for host in [
        Host(
            "default",
            request_ms=2.6,
            prompt_token_us=3.0,
            streamed_token_us=120.0,
            plan_ms=2.6,
            plan_sequence_us=35.0,
            graph_launch_ms=1.2,
            piecewise_kernel_us=24.0,
            eager_kernel_us=58.0,
            sample_us=12.0,
        ),
        Host("none"),
    ]
}


def load_host(wanted: object) -> Host:
    """A preset by name, or a file that `kvsim validate --fit` wrote."""
    if isinstance(wanted, Host):
        return wanted
    name = str(wanted).strip()
    if name.lower() in HOSTS:
        return HOSTS[name.lower()]
    if not name.endswith(".json") and not os.path.exists(name):
        raise unknown("host", name, HOSTS, "the path of a file from `kvsim validate --fit`")
    source = open_source(name)
    fields = read_object(source)
    check_version(source.name, "host file", fields.pop("format_version", None), FORMAT_VERSION)
    known = HOSTS["default"].parameters()
    for key, value in fields.items():
        if key not in known:
            raise source.error(f"{brief(key)} is no parameter of a host; they are {', '.join(known)}")
        if type(value) not in (int, float) or not 0 <= value <= _LARGEST_PARAMETER:
            raise source.error(f"{key} is {brief(value)}; give a number from 0 to {_LARGEST_PARAMETER:,.0f}")
    if missing := [key for key in known if key not in fields]:
        raise source.error(f"has no {missing[0]}; add it, or write the file again with `kvsim validate --fit`")
    return Host(name, **fields)
