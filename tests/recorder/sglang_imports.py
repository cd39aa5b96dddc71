"""Lets SGLang's scheduler be imported without the GPU kernels, the web server and the image pipeline."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

_STUBBED = ("sgl_kernel", "torchvision", "triton", "uvicorn")
_UNUSED = ("sglang.srt.disaggregation.encoder.receiver", "sglang.srt.managers.multimodal_processor")
_MUST_NOT_SEE_STUBS = ("torch._dynamo", "torch._inductor.compile_fx", "torch.utils.flop_counter", "transformers.utils")


class _Stubs:
    """The last of Python's importers, so a package that is installed is never replaced."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in _STUBBED else None

    def create_module(self, spec):
        module = MagicMock(__name__=spec.name, __spec__=spec, __path__=[], __version__="3.6.0")
        module.runtime.driver.active.get_current_target().backend = "cpu"  # what SGLang asks of Triton
        return module

    def exec_module(self, module):
        pass


for _name in _MUST_NOT_SEE_STUBS:
    importlib.import_module(_name)
sys.meta_path.append(_Stubs())
sys.modules.update({name: MagicMock() for name in _UNUSED})
