"""The feed-forward layers: the plain references against worked-out ones, and on a GPU the kernels against those."""

import pytest

torch = pytest.importorskip("torch")
from kvsim.costs.models.feed_forward import Experts, Mlp  # noqa: E402
from kvsim.kernels.layers import weights  # noqa: E402
from kvsim.kernels.layers.feed_forward import RoutedExperts, make_feed_forward  # noqa: E402
from kvsim.kernels.layers.linear import make_linear  # noqa: E402

pytestmark = pytest.mark.one_build
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
in_each_precision = pytest.mark.parametrize("precision", ["16-bit", "fp8", "4-bit"])
# No size is a multiple of a tile, or of a group of scales.
LAYERS = {
    "dense": Mlp(320, 700, gated=True),
    "ungated": Mlp(320, 700, gated=False),
    "experts": Experts(320, 440, True, experts=12, active_experts=3, shared_size=300),
    "latent": Experts(320, 440, False, experts=12, active_experts=1, shared_size=300, latent_size=192),
}


def seeded(device="cpu", seed=0):
    return torch.Generator(device).manual_seed(seed)


def random(*shape, device="cpu"):
    return torch.randn(shape, generator=seeded(device, 1), dtype=torch.bfloat16, device=device)


def error(got, expected):
    return ((got.double() - expected.double()).norm() / expected.double().norm()).item()


def entry(stack, index, row, column):
    """One weight, read from storage as the format's description says."""
    if isinstance(stack, weights.IntegerWeights):
        group, within = divmod(column, 128)
        field, word = divmod(within, 8 * stack.bits)
        integer = int(stack.values[index, group, row, word]) // 2 ** (field * stack.bits) % 2**stack.bits
        return (integer - 2 ** (stack.bits - 1)) * float(stack.scales[index, group, row])
    value = float(stack.values[index, row, column])
    if isinstance(stack, weights.BlockFp8Weights):
        return value * float(stack.scales[index, row // 128, column // 128])
    return value * float(stack.scales[index]) if isinstance(stack, weights.Fp8Weights) else value


@pytest.mark.parametrize(
    ("kind", "options", "bits"),
    [
        (weights.Bf16Weights, {}, 16),
        (weights.Fp8Weights, {}, 8),
        (weights.BlockFp8Weights, {}, 8),
        (weights.IntegerWeights, {"bits": 8}, 8),
        (weights.IntegerWeights, {"bits": 4}, 4),
    ],
)
def test_weights_multiply_as_they_are_stored(kind, options, bits):
    stack, x, rows = kind(2, 160, 256, seeded(), **options), random(8, 256), [0, 1, 127, 128, 159]
    matrix = torch.tensor([[entry(stack, 1, row, column) for column in range(256)] for row in rows])
    rounds_its_input = stack.values.dtype == torch.float8_e4m3fn
    least, most = (0.01, 0.04) if rounds_its_input else (0, 0.006)
    assert least < error(stack.multiply(x, 1)[:, rows], x.float() @ matrix.T) < most
    assert stack.values.nbytes == 2 * 160 * 256 * bits // 8
    assert 0.8 < stack.multiply(x).std() < 1.3


@on_each_device
@pytest.mark.parametrize("gated", [True, False])
def test_a_token_gets_the_weighted_sum_of_its_experts(device, gated):
    routed = RoutedExperts(Experts(64, 32, gated, experts=4, active_experts=2), 1, "16-bit", seeded(device))
    x = random(3, 64, device=device)
    logits = torch.tensor([[0, 2, -1, 1], [5, 5, 5, 5], [-3, -9, -3, -2]], dtype=torch.bfloat16, device=device)
    shares = [{1: 0.731, 3: 0.269}, {0: 0.5, 1: 0.5}, {3: 0.731, 0: 0.269}]  # e / (e + 1); the first of a tie wins

    def expert(index, token):
        up = routed.up.values[index].double() @ token.double()
        inner = up[::2] / (1 + (-up[::2]).exp()) * up[1::2] if gated else up.clamp(min=0) ** 2
        return routed.down.values[index].double() @ inner

    for token, got, chosen in zip(x, routed(x, logits), shares, strict=True):
        assert error(got, sum(share * expert(index, token) for index, share in chosen.items())) < 0.015


@pytest.mark.parametrize("layer", [Mlp(64, 256, True), Experts(64, 128, False, 6, 2, shared_size=192, latent_size=32)])
def test_a_gpu_holds_its_share_of_the_weights_that_the_model_counts(layer):
    def held(part):
        if isinstance(part, weights.Weights):
            return part.values.numel()
        return sum(map(held, part if isinstance(part, tuple) else getattr(part, "__dict__", {}).values()))

    whole = ("gate", "fc1_latent_proj", "fc2_latent_proj")
    expected = sum(matrix.weights // (1 if matrix.name in whole else 2) for matrix in layer.matrices())
    assert held(make_feed_forward(layer, 2, "16-bit", "16-bit", seeded())) == expected


@on_each_device
@in_each_precision
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_passes_its_check(device, precision, name):
    assert make_feed_forward(LAYERS[name], 2, precision, precision, seeded(device)).verify()


@pytest.mark.parametrize(
    "spoil",
    [lambda out: out.mul_(1.1), lambda out: out[-1].mul_(0.5), lambda out: out[0, 0].fill_(torch.nan)],
    ids=["all a little", "one token", "one value"],
)
def test_the_check_notices_a_wrong_kernel(spoil):
    layer = make_feed_forward(LAYERS["dense"], 1, "16-bit", "16-bit", seeded())
    right = layer.down

    def wrong(x, plain):
        out = right(x, plain)
        if not plain:
            spoil(out)
        return out

    layer.down = wrong
    assert not layer.verify()


@on_each_device
def test_fp8_weights_work_on_a_gpu_without_fp8(device, monkeypatch):
    monkeypatch.setattr(weights, "_multiplies_fp8", lambda device: False)
    layer = make_feed_forward(LAYERS["experts"], 2, "fp8", "fp8", seeded(device))
    assert layer.routed.up.values.dtype == layer.shared.up.weights.values.dtype == torch.int16
    assert layer.verify()


@needs_gpu
@in_each_precision
@pytest.mark.parametrize("tokens", [1, 50, 1000])
def test_a_dense_product_of_any_shape_and_stride(precision, tokens):
    linear, x = make_linear(200, 4136, precision, seeded("cuda")), random(tokens, 5000, device="cuda")[:, :4136]
    assert error(linear(x), linear(x, plain=True)) < 0.01


@needs_gpu
@in_each_precision
def test_a_cuda_graph_routes_each_new_input(precision):
    layer, x = make_feed_forward(LAYERS["experts"], 2, precision, precision, seeded("cuda")), random(99, 320).cuda()
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = layer(x)
    for fresh in (-x, x[:1].clone()):  # the second sends every token to the same experts
        x.copy_(fresh)
        graph.replay()
        assert error(out, layer(x, plain=True)) < 0.03
