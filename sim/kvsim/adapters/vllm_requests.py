"""What vLLM knows of a request, under kvsim's names."""

import hashlib
import logging
import math
from collections.abc import Hashable, Sequence
from typing import Any

from kvsim.adapters.online.cache import OnlineCache
from kvsim.adapters.online.requests import LiveRequest
from kvsim_base.errors import brief
from kvsim_traces.attributes import ATTRIBUTES, CONVERSATION_NAME, KNOWN_LATER, Declaration

LOG = logging.getLogger("vllm.kvsim")  # under vLLM's logger, so that it goes where the server's own lines go
_LONGEST_TEXT = 256


class RequestReader:
    """Reads attributes from a request's extra arguments, which a client sends as `vllm_xargs`."""

    def __init__(self) -> None:
        self._declared = {name: declared for name, declared in ATTRIBUTES.items() if name not in KNOWN_LATER}
        self._warned: set[str] = set()

    def announce(self, request: Any, hashes: Sequence[Hashable], cache: OnlineCache[Any]) -> LiveRequest:
        attributes = self._attributes(request)
        name, conversation = attributes.get(CONVERSATION_NAME), -1
        if name is not None:  # a hash, so that no table of conversations is needed
            conversation = int.from_bytes(hashlib.blake2b(name.encode(errors="replace"), digest_size=7).digest())
        return cache.arrive(hashes, request.num_prompt_tokens, conversation, attributes)

    def _attributes(self, request: Any) -> dict[str, Any]:
        given = {"request_id": request.request_id, "priority": request.priority, CONVERSATION_NAME: request.session_id}
        given |= getattr(request.sampling_params, "extra_args", None) or {}
        attributes = {}
        for name, value in given.items():
            if value is not None and name in self._declared:
                try:
                    attributes[name] = _read(value, self._declared[name])
                except (TypeError, ValueError, OverflowError) as error:  # a client must not cost the server its policy
                    if name not in self._warned:
                        self._warned.add(name)
                        LOG.warning(f"kvsim: ignoring {name}={brief(value)}, and from now on its like: {error}")
        return attributes


def stop_reason(request: Any) -> str | None:
    reason = request.get_finished_reason()
    return None if reason is None else str(reason)


def _read(value: Any, declared: Declaration) -> str | float:
    if declared.is_text:
        if len(text := str(value)) > _LONGEST_TEXT:
            raise ValueError(f"it is longer than {_LONGEST_TEXT} characters")
        return text
    number = float({"true": 1, "false": 0}.get(value, value))
    if not math.isfinite(number) or abs(number) > 1e12:
        raise ValueError("it is out of range")
    if declared.is_flag and number not in (0, 1):
        raise ValueError("it must be true or false")
    if declared.is_duration and number < 0:
        raise ValueError("it cannot be negative")
    if not declared.is_decimal and not number.is_integer():
        raise ValueError("it must be a whole number")
    return number if declared.is_decimal else int(number)
