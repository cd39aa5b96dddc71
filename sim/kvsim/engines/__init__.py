"""The engines whose rules kvsim can follow. A new one is one file and one line here."""

from kvsim.engines.engine import Engine
from kvsim.engines.marconi import MarconiEngine
from kvsim.engines.sglang import SglangEngine
from kvsim.engines.vllm import VllmEngine

ENGINES: dict[str, Engine] = {
    "vllm": VllmEngine(),
    "sglang": SglangEngine(),
    "marconi": MarconiEngine(),
}
