"""What policies and routers may know of a request, and how they hear of it. Compiled."""

from collections.abc import Callable
from typing import Any, Final

from kvsim_base.compiled import keep_docstring
from kvsim_traces.blocks import Request


class RequestFacts:
    """What a trace says of its requests besides their tokens, in lists by request."""

    def __init__(self, conversations: list[int], attributes: dict[str, list[Any]]) -> None:
        self.conversations: Final = conversations
        self.attributes: Final = attributes

    def value(self, name: str, request: int) -> Any:
        values = self.attributes.get(name)
        return None if values is None else values[request]


class RequestInfo:
    """A request as a server knows it on arrival, so without the length of its answer. Its fields are read-only.

    index          Its place in the trace, from 0.
    time_s         The simulated time at which it arrived.
    prompt_tokens  The length of its prompt.
    conversation   A number that the turns of one conversation share, or None.
    priority       The trace's priority for it, or 0.
    tenant, kind   Whose it is and of what kind, as text, or None.
    attributes     A dict of all that the trace says of it and that is known on arrival, such as its `request_id`.
    """

    def __init__(self, request: Request, time_ns: int, facts: RequestFacts) -> None:
        self._request = request
        self._time_ns = time_ns
        self._facts = facts

    @property
    def index(self) -> int:
        return self._request.index

    @property
    def time_s(self) -> float:
        return self._time_ns / 1e9

    @property
    def prompt_tokens(self) -> int:
        return self._request.prompt_tokens

    @property
    def conversation(self) -> int | None:
        number = self._facts.conversations[self.index]
        return number if number >= 0 else None

    @property
    def priority(self) -> int:
        priority: int | None = self._facts.value("priority", self.index)
        return priority or 0

    @property
    def tenant(self) -> str | None:
        tenant: str | None = self._facts.value("tenant", self.index)
        return tenant

    @property
    def kind(self) -> str | None:
        kind: str | None = self._facts.value("kind", self.index)
        return kind

    @property
    def attributes(self) -> dict[str, Any]:
        index = self.index
        return {name: values[index] for name, values in self._facts.attributes.items() if values[index] is not None}


class RequestLookup:
    """Finds what a policy may know of a request that releases its blocks."""

    def __init__(
        self, requests: list[Request], facts: RequestFacts, stop_reasons: list[Any] | None, arrival_ns: list[int] | None
    ) -> None:
        """`arrival_ns` is filled as requests arrive. Sequential mode has none, and keeps to the trace's times."""
        self._requests = requests
        self._facts = facts
        self._stop_reasons = stop_reasons
        self._arrival_ns = arrival_ns

    def info(self, index: int) -> RequestInfo:
        request = self._requests[index]
        time_ns = request.arrival_ns if self._arrival_ns is None else self._arrival_ns[index]
        return RequestInfo(request, time_ns, self._facts)

    def stop_reason(self, index: int, output_tokens: int) -> str | None:
        """Returns None unless an answer of this length is the request's whole answer."""
        least_tokens = 0 if self._arrival_ns is None else 1  # in serving mode a prefill always emits a token
        if self._stop_reasons is None or output_tokens < max(self._requests[index].output_tokens, least_tokens):
            return None
        reason: str | None = self._stop_reasons[index]
        return reason


class RequestListener:
    """Hears of the requests that one cache serves."""

    lookup: RequestLookup | None = None
    """Where a `Release` finds its request's attributes."""

    def arrive(self, request: Request, arrival_ns: int) -> None:
        """The request has joined the cache's queue."""

    def admit(self, request: Request, arrival_ns: int) -> None:
        """The request is about to pin its hits, for the first time or after a preemption."""


class RequestHooks(RequestListener):
    """Passes requests on to a policy's `on_arrival` and `on_admit`, once another listener has heard of them."""

    def __init__(
        self, first: RequestListener, on_arrival: Callable[..., Any], on_admit: Callable[..., Any], facts: RequestFacts
    ) -> None:
        self._first = first
        self._on_arrival = on_arrival
        self._on_admit = on_admit
        self._facts = facts

    def arrive(self, request: Request, arrival_ns: int) -> None:
        self._first.arrive(request, arrival_ns)
        self._on_arrival(RequestInfo(request, arrival_ns, self._facts))

    def admit(self, request: Request, arrival_ns: int) -> None:
        self._first.admit(request, arrival_ns)
        self._on_admit(RequestInfo(request, arrival_ns, self._facts))


keep_docstring(RequestInfo)
