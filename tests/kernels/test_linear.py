import copy

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

from gpucheck.kernels import accuracy, linear
from tests.kernels.devices import DEVICE, INTERPRETED, MARKS, normal, on_gpu

pytestmark = MARKS

BACKEND = "aot_eager" if INTERPRETED else "inductor"


def mlp(width, hidden, dtype):
    torch.manual_seed(0)
    layers = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width, bias=False)
    return nn.Sequential(*layers).to(DEVICE, dtype)


def output_and_gradients(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    return [
        y.detach(),
        *torch.autograd.grad(y, [x, *model.parameters()], normal(*y.shape, dtype=y.dtype, seed=5)),
    ]


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float16, *on_gpu(torch.bfloat16)], ids=str)
@pytest.mark.parametrize(("bits", "least_db"), [(4, 18), (8, 38)])
def test_int4_layers_stay_close_to_the_original(bits, least_db, dtype):
    model, x = mlp(128, 200, dtype), normal(2, 3, 128, dtype=dtype)
    quantized = linear.to_int4(copy.deepcopy(model), bits=bits)
    assert least_db < accuracy.sqnr_db(quantized(x), model(x)) < 60


@torch.no_grad()
def test_int4_layers_compile_whole_for_any_number_of_rows():
    model = linear.to_int4(mlp(128, 200, torch.float16))
    compiled = torch.compile(model, backend=BACKEND, fullgraph=True, dynamic=True)
    for rows in (3, 20, 100):
        x = normal(rows, 128)
        torch.testing.assert_close(compiled(x), model(x), rtol=0.01, atol=0.002)


@torch.no_grad()
def test_int4_layers_are_saved_and_loaded():
    saved = linear.to_int4(mlp(128, 200, torch.float16))
    blank = mlp(128, 200, torch.float16)
    for parameter in blank.parameters():
        parameter.zero_()
    linear.to_int4(blank).load_state_dict(saved.state_dict())
    assert torch.equal(blank(normal(2, 128)), saved(normal(2, 128)))


@pytest.mark.parametrize("gradients", [False, True])
def test_int4_layers_go_through_the_dispatcher_only_for_a_reason(gradients):
    layer = linear.Int4Linear(mlp(128, 64, torch.float16)[0])
    with torch.set_grad_enabled(gradients), torch.autograd.profiler.profile() as profile:
        layer(normal(2, 128))
    assert any(event.name == "gpucheck::int4_linear" for event in profile.function_events) == gradients


TRACERS = {
    "make_fx": lambda layer, x: make_fx(layer)(x),
    "export": lambda layer, x: torch.export.export(layer, (x,)).module(),
    "vmap": lambda layer, x: torch.vmap(layer),
}
if hasattr(torch.jit, "trace"):  # torch 2.16 has none
    TRACERS["jit"] = torch.jit.trace


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore:There is a performance drop")
@pytest.mark.parametrize("tracer", TRACERS)
def test_int4_layers_are_seen_by_tracers(tracer):
    layer, x = linear.Int4Linear(mlp(128, 64, torch.float16)[0]), normal(2, 128, seed=1)
    assert torch.equal(TRACERS[tracer](layer, normal(2, 128))(x), layer(x))


@torch.no_grad()
def test_int4_layers_give_a_shape_on_the_meta_device():
    layer = linear.Int4Linear(mlp(128, 64, torch.float16)[0]).to("meta")
    assert layer(normal(2, 128).to("meta")).shape == (2, 64)


def test_int4_layers_refuse_a_backward_pass():
    y = linear.to_int4(mlp(128, 64, torch.float16))(normal(2, 128).requires_grad_())
    with pytest.raises(RuntimeError, match="int4_linear"):
        y.sum().backward()


@pytest.mark.parametrize("size", [(35, 130, 200), *on_gpu((512, 512, 1024), (128, 640, 384))], ids=str)
@pytest.mark.parametrize("compiled", [False, True])
def test_fp8_layers_give_the_output_and_every_gradient(fp8, size, compiled):
    tokens, width, hidden = size
    dtype = torch.float32 if INTERPRETED else torch.bfloat16
    model, x = mlp(width, hidden, dtype), normal(2, tokens, width, dtype=dtype)
    converted = linear.to_fp8(copy.deepcopy(model))
    if compiled:
        converted = torch.compile(converted, backend=BACKEND, fullgraph=True)
    for actual, expected in zip(
        output_and_gradients(converted, x), output_and_gradients(model, x), strict=True
    ):
        assert 22 < accuracy.sqnr_db(actual, expected) < 40


@torch.no_grad()
@pytest.mark.parametrize("compiled", [False, True])
def test_int4_layers_under_autocast_give_its_dtype_as_a_linear_does(compiled):
    layer = linear.Int4Linear(mlp(128, 64, torch.float16)[0])
    x = normal(70, 128)
    expected = layer(input=x).bfloat16()
    if compiled:
        layer = torch.compile(layer, backend=BACKEND, fullgraph=True)
    with torch.autocast(DEVICE, torch.bfloat16):
        torch.testing.assert_close(layer(x.float()), expected, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [100, 512])
@pytest.mark.parametrize("overflow", [float("inf"), float("nan")])
def test_an_overflow_reaches_fp8_gradients_for_a_loss_scaler_to_see(fp8, size, overflow):
    layer = linear.Fp8Linear(mlp(size, size, torch.bfloat16)[0])
    x, dy = (normal(size, size, dtype=torch.bfloat16, seed=seed) for seed in (1, 2))
    dy[3, 5] = overflow
    dx, dw = torch.autograd.grad(layer(x.requires_grad_()), [x, layer.weight], dy)
    assert (~dx.isfinite().all(dim=1)).nonzero().flatten().tolist() == [3]
    assert (~dw.isfinite().all(dim=1)).nonzero().flatten().tolist() == [5]


def test_fp8_layers_take_an_empty_batch(fp8):
    """As an expert gets when no token is routed to it."""
    layer = linear.Fp8Linear(mlp(128, 128, torch.float16)[0])
    layer(normal(0, 128)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.zeros_like(layer.weight))


def test_fp8_layers_under_autocast_keep_fp32_gradients(fp8):
    size = 128 if INTERPRETED else 512
    model = linear.to_fp8(mlp(size, size, torch.float32))
    with torch.autocast(DEVICE, torch.bfloat16):
        y = model(normal(size, size, dtype=torch.float32))
    y.sum().backward()
    assert y.dtype == torch.bfloat16
    assert model[0].weight.grad.dtype == torch.float32


@pytest.mark.parametrize(("native", "inputs", "calls"), [(True, 512, 1), (True, 640, 0), (False, 512, 0)])
def test_fp8_layers_use_scaled_mm_only_where_it_is_right(fp8, monkeypatch, native, inputs, calls):
    called = []
    monkeypatch.setattr(linear, "torch_runs_blockwise", lambda sm: native)
    monkeypatch.setattr(
        torch, "_scaled_mm", lambda *operands, out_dtype: called.append(1) or normal(128, 128)
    )
    linear.Fp8Linear(nn.Linear(inputs, 128, device=DEVICE, dtype=torch.float16))(normal(128, inputs))
    assert len(called) == calls
