"""Each layer and optimizer against PyTorch's, from the same weights over several steps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapegrad as tg

pytestmark = pytest.mark.peers

STEPS = 6
TOLERANCES = {"float32": 1e-4, "float64": 1e-10}


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def assert_close(ours, theirs, dtype, what):
    tolerance = TOLERANCES[dtype]
    theirs = theirs.detach().numpy()
    assert_allclose(ours.numpy(), theirs, tolerance, tolerance / 10, err_msg=what, strict=True)


def flat(result):
    return [x for item in result for x in flat(item)] if isinstance(result, tuple) else [result]


def train_side_by_side(torch, ours, theirs, dtype, draw_inputs, call_ours=None, call_theirs=None):
    """Compares outputs, gradients and state at each step. The last step is in eval mode."""
    ours.to(dtype).load_state_dict(theirs.to(getattr(torch, dtype)).state_dict())
    assert [n for n, _ in ours.named_parameters()] == [n for n, _ in theirs.named_parameters()]
    optimizers = []
    if ours.parameters():
        optimizers = [
            tg.optim.SGD(ours.parameters(), 0.1),
            torch.optim.SGD(theirs.parameters(), 0.1),
        ]
    random = np.random.default_rng(0)
    for step in range(STEPS):
        arrays = [a.astype(dtype) if a.dtype.kind == "f" else a for a in draw_inputs(random)]
        sides = []
        for lib, model, call in (tg, ours, call_ours), (torch, theirs, call_theirs):
            model.train(step < STEPS - 1).zero_grad()
            inputs = [lib.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
            outputs = flat((call or model)(*inputs))
            sum((output + 1).sin().mean() for output in outputs).backward()
            tracked = [x for x in [*inputs, *model.parameters()] if x.requires_grad]
            sides.append([*outputs, *(x.grad for x in tracked)])
        for position, pair in enumerate(zip(*sides, strict=True)):
            assert_close(*pair, dtype, f"step {step}, output or gradient {position}")
        for optimizer in optimizers:
            optimizer.step()
        for name, x in ours.state_dict().items():
            assert_close(x, theirs.state_dict()[name], dtype, f"step {step}, {name}")


def normal(*shapes):
    return lambda random: [random.normal(size=shape) for shape in shapes]


IMAGES = (3, 4, 9, 11)
LAYERS = [
    ("Linear", (5, 7), {}, (3, 4, 5)),
    ("Linear", (40, 33), {"bias": False}, (40,)),
    ("Conv2d", (4, 6, 3), {}, IMAGES),
    ("Conv2d", (4, 6, (2, 3)), {"stride": (2, 1), "padding": (1, 2), "dilation": 2}, IMAGES),
    ("Conv2d", (4, 8, 3), {"groups": 4, "bias": False}, IMAGES[1:]),
    ("Conv2d", (4, 6, (2, 3)), {"padding": "same", "dilation": (2, 1)}, IMAGES),
    ("Conv1d", (4, 6, 3, 2, 1, 3, 2), {}, (3, 4, 11)),
    ("Conv1d", (4, 6, (5,)), {"padding": "same", "bias": False}, (4, 11)),
    ("Conv1d", (4, 6, 2), {"padding": "valid"}, (4, 11)),
    ("ConvTranspose1d", (4, 6, 5, 4, 1, 3, 2, True, 5), {}, (3, 4, 11)),
    ("ConvTranspose2d", (4, 6, (3, 4), 2, 1, (1, 0)), {}, IMAGES),
    ("ConvTranspose2d", (4, 6, 2), {"groups": 2, "bias": False, "dilation": 2}, IMAGES[1:]),
    ("MaxPool1d", (3, 4, 1, 2), {"ceil_mode": True}, (3, 4, 11)),
    ("AvgPool1d", (4, 3, 1), {"ceil_mode": True}, (3, 4, 11)),
    ("AvgPool1d", (4, 3, 1), {"count_include_pad": False}, (4, 11)),
    ("MaxPool2d", (2, 3, 0, (1, 3)), {"ceil_mode": True}, IMAGES),
    ("AvgPool2d", (2,), {"ceil_mode": True}, IMAGES),
    ("AdaptiveAvgPool2d", (1,), {}, IMAGES),
    ("AdaptiveAvgPool2d", ((None, 4),), {}, IMAGES),
    ("Upsample", (), {"scale_factor": 2}, IMAGES),
    ("Upsample", ((5, 21), None, "bilinear", True), {}, IMAGES),
    ("Upsample", (), {"scale_factor": 2.5, "mode": "linear"}, (3, 4, 11)),
    ("MaxPool2d", (2,), {}, IMAGES),
    ("MaxPool2d", (3,), {"stride": 2, "padding": 1}, IMAGES),
    ("AvgPool2d", (2,), {}, IMAGES),
    ("AvgPool2d", (3,), {"stride": (1, 2), "padding": 1, "count_include_pad": False}, IMAGES),
    ("LayerNorm", (11,), {}, IMAGES),
    ("LayerNorm", ((9, 11),), {"eps": 0.1, "bias": False}, IMAGES),
    ("LayerNorm", (11,), {"elementwise_affine": False}, IMAGES),
    ("RMSNorm", (11,), {}, IMAGES),
    ("RMSNorm", ((9, 11),), {"eps": 0.1, "elementwise_affine": False}, IMAGES),
    ("GroupNorm", (2, 4), {}, IMAGES),
    ("GroupNorm", (4, 4), {"eps": 0.1, "bias": False}, IMAGES),
    ("GroupNorm", (2, 12), {"affine": False}, (5, 12)),
    ("BatchNorm1d", (5,), {}, (8, 5)),
    ("BatchNorm1d", (5,), {"affine": False, "momentum": 0.3}, (4, 5, 3)),
    ("BatchNorm2d", (4,), {}, IMAGES),
    ("BatchNorm2d", (4,), {"track_running_stats": False}, IMAGES),
    ("Dropout", (0,), {}, (5,)),
    ("Dropout", (1,), {}, (5,)),
    ("Flatten", (), {}, IMAGES),
    ("ELU", (0.5,), {}, (50,)),
    ("LeakyReLU", (0.2,), {}, (50,)),
    *((name, (), {}, (50,)) for name in ["ReLU", "Tanh", "Sigmoid", "LogSigmoid", "SiLU", "GELU"]),
    ("GRU", (3, 5), {}, (6, 2, 3)),
    ("GRU", (3, 5), {"bias": False, "num_layers": 2}, (6, 3)),
    ("LSTM", (3, 5), {}, (6, 2, 3)),
    ("LSTM", (3, 5), {"bias": False, "bidirectional": True}, (6, 3)),
]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("name", "sizes", "options", "shape"), LAYERS, ids=str)
def test_layer(torch, name, sizes, options, shape, dtype):
    ours, theirs = (getattr(lib.nn, name)(*sizes, **options) for lib in (tg, torch))
    train_side_by_side(torch, ours, theirs, dtype, normal(shape))


def small_net(nn):
    return nn.Sequential(nn.Embedding(30, 4, 0), nn.Flatten(), nn.Linear(12, 5), nn.Tanh())


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_embedding_in_a_sequential(torch, dtype):
    ours, theirs = small_net(tg.nn), small_net(torch.nn)
    train_side_by_side(torch, ours, theirs, dtype, lambda random: [random.integers(9, size=(6, 3))])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_deep_bidirectional_recurrence_from_a_state(torch, name, dtype):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    ours, theirs = (getattr(lib.nn, name)(3, 5, **options) for lib in (tg, torch))
    inputs = normal((2, 6, 3), *[(4, 2, 5)] * (2 if name == "LSTM" else 1))

    def call_theirs(x, *state):
        return theirs(x, state if name == "LSTM" else state[0])

    train_side_by_side(torch, ours, theirs, dtype, inputs, call_theirs=call_theirs)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("bias", [True, False])
def test_causal_self_attention(torch, bias, dtype):
    ours = tg.nn.MultiheadAttention(8, 2, bias=bias, batch_first=True, is_causal=True)
    theirs = torch.nn.MultiheadAttention(8, 2, bias=bias, batch_first=True)

    def call_theirs(x):
        return theirs(x, x, x, attn_mask=torch.ones(5, 5, dtype=torch.bool).triu(1))[0]

    train_side_by_side(torch, ours, theirs, dtype, normal((3, 5, 8)), call_theirs=call_theirs)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("additive", [False, True])
def test_masked_cross_attention(torch, additive, dtype):
    ours, theirs = tg.nn.MultiheadAttention(8, 2), torch.nn.MultiheadAttention(8, 2)

    def inputs(random):
        masks = normal((6, 4, 5), (3, 5))(random)
        if not additive:
            masks = [(mask > 0.5) & (np.arange(5) > 0) for mask in masks]
        return normal((4, 3, 8), (5, 3, 8), (5, 3, 8))(random) + masks

    def masked(layer):
        return lambda *x: flat(layer(*x[:3], attn_mask=x[3], key_padding_mask=x[4]))[0]

    train_side_by_side(torch, ours, theirs, dtype, inputs, masked(ours), masked(theirs))


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.8), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("clipping", [None, "clip_grad_norm_", "clip_grad_value_"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizer(torch, name, options, clipping, dtype):
    """A table with a gradient of rows, a dense matrix, and a group that is not always used."""
    sides = []
    for lib, clipper in (tg, tg.optim), (torch, torch.nn.utils):
        random = np.random.default_rng(0)
        table, matrix, rare = parameters = [
            lib.tensor(random.normal(size=shape).astype(dtype), requires_grad=True)
            for shape in [(5000, 8), (8, 7), (7,)]
        ]
        optimizer = getattr(lib.optim, name)([table, matrix], **options)
        if lib is tg:
            optimizer.add_param_group([rare], lr=0.05)
        else:
            optimizer.add_param_group({"params": [rare], "lr": 0.05})
        for step in range(2 * STEPS):
            optimizer.zero_grad()
            y = table[lib.tensor(random.integers(20, size=6))] @ matrix
            (y * rare if step % 3 == 1 else y).sin().mean().backward()
            if clipping:
                getattr(clipper, clipping)(parameters, 0.1)
            optimizer.step()
        sides.append(parameters)
    for pair in zip(*sides, strict=True):
        assert_close(*pair, dtype, name)


def test_lazy_adam_matches_sparse_adam(torch):
    ours, theirs = tg.nn.Embedding(5000, 8).to(tg.float64), torch.nn.Embedding(5000, 8, sparse=True)
    ours.load_state_dict(theirs.double().state_dict())
    # SparseAdam adds eps before the bias correction and Adam after it, so keep eps out of the way.
    lazy = tg.optim.Adam(ours.parameters(), 0.1, eps=1e-30, lazy=True)
    sparse = torch.optim.SparseAdam(theirs.parameters(), 0.1, eps=1e-30)
    for ids in np.random.default_rng(0).integers(20, size=(STEPS, 6)):
        for lib, table, optimizer in (tg, ours, lazy), (torch, theirs, sparse):
            optimizer.zero_grad()
            table(lib.tensor(ids)).sin().sum().backward()
            optimizer.step()
    assert_close(ours.weight, theirs.weight, "float64", "weight")


def test_the_cosine_schedule(torch):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10, eta_min=0.1)
    for step in range(11):
        factor = tg.optim.cosine_schedule(step, 10, final_factor=0.1)
        assert factor == pytest.approx(schedule.get_last_lr()[0], abs=1e-12)
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize("dtype", [dtype.name for dtype in tg.DType])
def test_dlpack_both_ways(torch, dtype):
    theirs = torch.zeros((3, 4), dtype=getattr(torch, dtype)).T
    ours = tg.from_dlpack(theirs)
    ours[1] = 1
    back = torch.from_dlpack(ours)
    assert (ours.dtype.name, back.dtype, back.data_ptr()) == (
        dtype,
        theirs.dtype,
        theirs.data_ptr(),
    )
    assert back.tolist() == theirs.tolist() == [[0] * 3, [1] * 3, [0] * 3, [0] * 3]
