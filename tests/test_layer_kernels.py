"""The layers that calibration times, against plain references, on the CPU and, where there is one, on the GPU."""

import numpy as np
import pytest
from msgspec.structs import replace

torch = pytest.importorskip("torch")
from kvsim.costs.hf_config import load_model  # noqa: E402
from kvsim.costs.models.attention import GroupedQuery  # noqa: E402
from kvsim.costs.models.latent import Latent  # noqa: E402
from kvsim.costs.models.recurrent import DeltaNet  # noqa: E402
from kvsim.costs.models.span import Span  # noqa: E402
from kvsim.kernels.layers import attention_plan  # noqa: E402
from kvsim.kernels.layers.attention import attending  # noqa: E402
from kvsim.kernels.layers.kinds import PARTS  # noqa: E402
from kvsim.kernels.layers.mixer import Share  # noqa: E402
from kvsim.kernels.layers.sampler import Sampler  # noqa: E402
from kvsim.kernels.layers.step import Step, lay_out  # noqa: E402

pytestmark = pytest.mark.one_build
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])

WIDTH = 128
MLA = Latent(WIDTH, Span(), 16, 0, 192, 128, 512, 64, 96, False)
LAYERS = {
    "grouped": GroupedQuery(WIDTH, Span(), 8, 2, 128, 128),
    "window": GroupedQuery(WIDTH, Span(20), 7, 1, 64, 64),
    "chunked": GroupedQuery(WIDTH, Span(48, chunked=True), 3, 3, 88, 40, gate_size=3),
    "wide": GroupedQuery(WIDTH, Span(), 8, 1, 512, 512, gate_size=8 * 512),
    "mla": MLA,
    "gated mla": replace(MLA, heads=12, query_rank=0, gated=True),
    "delta net": DeltaNet(2, 128, 4 * 128 * 128, 4, 3 * 1024),
    "small state": DeltaNet(2, 16, 256 * 16, 2, 3 * 256),
}


def share_on(device, kv_dtype="bf16", tp=1):
    return Share(WIDTH, tp, "16-bit", "16-bit", kv_dtype, 4096, 8, torch.Generator(device).manual_seed(0))


def mixer_of(name, device, kv_dtype="bf16"):
    return PARTS[type(LAYERS[name])](LAYERS[name], share_on(device, kv_dtype))


@on_each_device
@pytest.mark.parametrize(
    ("name", "kv_dtype"), [*((name, "bf16") for name in LAYERS), ("grouped", "fp8"), ("mla", "fp8")]
)
def test_a_mixed_batch_ends_as_its_prompts_do_whole(device, name, kv_dtype):
    assert mixer_of(name, device, kv_dtype).verify()


@pytest.mark.parametrize("name", ["grouped", "mla", "delta net"])
def test_the_check_catches_a_layer_that_forgets(name):
    mixer = mixer_of(name, "cpu")
    prepare = mixer.prepare

    def forgetful(step):
        mixer.caches[-1].zero_()
        return prepare(step)

    mixer.prepare = forgetful
    assert not mixer.verify()


@on_each_device
@pytest.mark.parametrize("span", [Span(), Span(300), Span(256, chunked=True)])
def test_each_query_sees_just_the_keys_that_the_cost_model_counts(device, span):
    """With equal scores a result is the mean of what was seen, and here a value marks its slot's remainder by 64."""
    sequences = lay_out([(1500, 200), (0, 5)], [(1000, 1, 1), (511, 3, 1)])
    step, shape = Step(sequences, torch.device(device)), attention_plan.Heads(4, 1, 64, 64, 2)
    values = torch.eye(64, dtype=torch.bfloat16, device=device).repeat(64, 1)[None]
    queries = values.new_zeros(step.tokens, 4, 64)
    mixed = attending(step, span, shape, 0, len(sequences))(1.0, queries, values.clone(), values).float().cpu()
    for s in sequences:
        for token in range(s.tokens):
            end, seen = s.base + s.cached + token + 1, span.keys(s.cached + token + 1)
            expected = np.bincount(np.arange(end - seen, end) % 64, minlength=64) / seen
            np.testing.assert_allclose(mixed[s.first + token], np.tile(expected, (4, 1)), rtol=0.015)


@on_each_device
def test_tokens_are_drawn_by_their_softmax(device):
    sampler = Sampler(1000, share_on(device, tp=2))
    assert sampler.verify()
    greedy = type("Greedy", (Sampler,), {"__call__": lambda self, hidden, _: self._head(hidden).argmax(1)})
    assert not greedy(1000, share_on(device)).verify()


@pytest.mark.parametrize(
    ("name", "stand_in"),
    [("gpt-oss-120b", "MXFP4"), ("deepseek-v3.2", "Dense MLA"), ("jamba-1.5-mini", "Mamba-1"), ("gemma-3-27b", None)],
)
def test_a_stack_stands_for_every_layer_in_its_proportion(name, stand_in, monkeypatch):
    from kvsim.kernels.layers import stack

    ran = []

    class Counting:
        def __init__(self, layer, share):
            self.prepare = lambda step, mixes: lambda x: ran.append(layer) or x

    monkeypatch.setattr(stack, "PARTS", dict.fromkeys(PARTS, Counting))
    monkeypatch.setattr(stack, "Sampler", Counting)
    model = load_model(name)
    layers = stack.Stack(model, 1, "bf16", stack.Room(4, 16, 1), torch.device("cpu"))
    totals = {}
    for one in layers.passes(lay_out([(0, 2)]), torch.ones(2, 8)):
        ran.clear()
        one.run()
        for layer in ran:
            totals[layer] = totals.get(layer, 0) + one.times
    assert sorted(totals.values()) == pytest.approx(sorted(count for _, count in model.layers))
    assert stand_in in " ".join(layers.stand_ins) if stand_in else not layers.stand_ins
