"""The module tree, and built-in layers as ordinary modules with live options."""

import abc
import copy
import gc
import inspect
import pickle
import sys

import numpy as np
import pytest

import tapegrad as tg
from tapegrad import nn

IMAGE, ROWS, SEQUENCE = (2, 2, 5, 5), (3, 4), (3, 2, 4)


def names(named):
    return [name for name, _ in named]


def run(layer, shape):
    """The output and then the state, for fixed inputs and dropout masks."""
    tg.manual_seed(1)
    y = layer(tg.randn(shape))
    y = y[0] if isinstance(y, tuple) else y
    return [x.tolist() for x in [y, *layer.state_dict().values()]]


def make(cls, *arguments, **options):
    tg.manual_seed(0)
    return cls(*arguments, **options)


@pytest.mark.parametrize(
    ("cls", "arguments", "shape", "option", "value"),
    [
        (nn.Dropout, (), ROWS, "p", 0),
        (nn.Conv2d, (2, 2, 2), IMAGE, "stride", 2),
        (nn.Conv2d, (2, 2, 2), IMAGE, "padding", (1, 0)),
        (nn.Conv2d, (2, 2, 2), IMAGE, "dilation", 2),
        (nn.LayerNorm, (4,), ROWS, "eps", 0.5),
        (nn.RMSNorm, (4,), ROWS, "eps", 0.5),
        (nn.GroupNorm, (2, 4), ROWS, "eps", 0.5),
        (nn.BatchNorm, (4,), ROWS, "eps", 0.5),
        (nn.BatchNorm, (4,), ROWS, "momentum", 0.5),
        (nn.Conv2d, (2, 2, 2), IMAGE, "padding", "same"),
        (nn.ConvTranspose2d, (2, 2, 2, 2), IMAGE, "output_padding", 1),
        (nn.Upsample, (7,), IMAGE, "mode", "bilinear"),
        (nn.MaxPool2d, (2,), IMAGE, "stride", 1),
        (nn.MaxPool2d, (2,), IMAGE, "dilation", 2),
        (nn.AvgPool2d, (2, 2, 1), IMAGE, "count_include_pad", False),
        (nn.GELU, (), ROWS, "approximate", True),
        (nn.ELU, (), ROWS, "alpha", 2),
        (nn.LeakyReLU, (), ROWS, "negative_slope", 0.5),
        (nn.Flatten, (), IMAGE, "start_dim", 2),
        (nn.MultiheadAttention, (4, 2), SEQUENCE, "is_causal", True),
        (nn.MultiheadAttention, (4, 2), SEQUENCE, "batch_first", True),
        (nn.LSTM, (4, 3, 2), SEQUENCE, "dropout", 0.5),
        (nn.GRU, (4, 3), SEQUENCE, "batch_first", True),
    ],
)
def test_assigning_an_option_is_like_constructing_with_it(cls, arguments, shape, option, value):
    layer = make(cls, *arguments)
    assert getattr(layer, option) == inspect.signature(cls).parameters[option].default
    setattr(layer, option, value)
    expected = run(make(cls, *arguments, **{option: value}), shape)
    assert run(layer, shape) == expected != run(make(cls, *arguments), shape)


def test_the_mode_the_window_and_the_padding_index_are_live():
    dropout, pool, table = nn.Dropout(1), nn.MaxPool2d(2), nn.Embedding(2, 1)
    dropout.training, pool.kernel_size, table.padding_idx = False, (1, 3), 1
    assert dropout([1.0]).tolist() == [1]
    assert pool([[[[1.0, 3, 2], [6, 5, 4]]]]).flatten().tolist() == [3, 6]
    assert table([1]).tolist() == [[0]]


def test_a_batch_norm_that_stops_tracking_keeps_its_statistics():
    norm = nn.BatchNorm(1, eps=0)
    norm.track_running_stats = False
    assert norm.eval()([[1.0], [3.0]]).tolist() == [[-1], [1]]
    assert [x.item() for _, x in norm.named_buffers()] == [0, 1, 0]


@pytest.mark.parametrize(
    ("layer", "shape", "name", "value", "error", "message"),
    [
        (nn.Dropout(), ROWS, "p", 2, tg.ValueError, "dropout: p is 2"),
        (nn.Dropout(), ROWS, "p", "a", tg.DTypeError, "dropout: p got a value of type str"),
        (nn.Conv2d(2, 2, 2), IMAGE, "stride", 0, tg.Error, "conv2d: .*stride"),
        (nn.BatchNorm(4), ROWS, "momentum", 2, tg.ValueError, "batch_norm: momentum is 2"),
        (nn.BatchNorm(4), ROWS, "num_batches_tracked", None, tg.ValueError, "no num_batches"),
        (nn.MultiheadAttention(4, 2), SEQUENCE, "num_heads", 0, tg.ShapeError, "num_heads is 0"),
        (nn.MultiheadAttention(4, 2), SEQUENCE, "num_heads", 3, tg.ShapeError, "to divide"),
        (nn.LSTM(4, 3), SEQUENCE, "dropout", -1, tg.ValueError, "LSTM: dropout is -1"),
        (nn.LSTM(4, 3), SEQUENCE, "num_layers", 0, tg.ShapeError, "LSTM: num_layers is 0"),
        (nn.GRU(4, 3), SEQUENCE, "num_layers", 2, tg.ValueError, "weight_ih_l1 is missing"),
        (nn.GRU(4, 3), SEQUENCE, "weight_ih_l0", tg.ones(9), tg.ShapeError, "needs two axes"),
        (
            nn.GRU(4, 3, bias=False),
            SEQUENCE,
            "weight_ih_l0",
            tg.ones((3, 4)),
            tg.ShapeError,
            "9 rows",
        ),
    ],
)
def test_a_bad_value_fails_at_the_call_and_changes_nothing(
    layer, shape, name, value, error, message
):
    setattr(layer, name, value)
    before = [x.tolist() for x in layer.state_dict().values()]
    with pytest.raises(error, match=message):
        layer(tg.randn(shape))
    assert [x.tolist() for x in layer.state_dict().values()] == before


def test_a_layer_keeps_its_own_copy_of_a_list_of_sizes():
    sizes = [2]
    norms = nn.LayerNorm(sizes, eps=0), nn.LayerNorm(iter(sizes), eps=0)
    sizes[0] = 3
    assert [norm([1.0, 3.0]).tolist() for norm in norms] == [[-1, 1], [-1, 1]]


def test_a_list_of_floats_is_float32_beside_narrower_weights():
    layer = nn.Linear(1, 1, bias=False)
    layer.weight = tg.ones((1, 1), tg.float16)
    assert layer([0.1]).item() == float(np.float32(0.1))
    assert layer(np.array([0.1])).item() == 0.1


def test_batch_norm_blames_the_callers_line_for_its_writes():
    norm = nn.BatchNorm(1)
    y = tg.ones(1, requires_grad=True) * norm.running_mean
    line = inspect.currentframe().f_lineno + 1
    norm([[1.0], [2.0]])
    with pytest.raises(tg.AutogradError, match=f"test_modules.py:{line}"):
        y.backward()


def test_the_order_of_the_lists_and_of_the_state():
    model = nn.Module()
    model.norm = nn.BatchNorm(1)
    model.z = tg.ones(1, requires_grad=True)
    model.same_as_z = model.z.contiguous()
    model.register_buffer("tracked", tg.ones(1, requires_grad=True))
    assert names(model.named_parameters()) == ["z", "norm.weight", "norm.bias"]
    buffers = ["tracked", "norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
    assert names(model.named_buffers()) == buffers
    assert list(model.state_dict()) == sorted(
        [*buffers, "z", "same_as_z", "norm.weight", "norm.bias"]
    )


@pytest.mark.parametrize("name", ["", "a.b"])
@pytest.mark.parametrize("kind", ["parameter", "buffer", "module"])
def test_a_name_is_not_empty_and_has_no_dot(kind, name):
    model = nn.Module()
    getattr(model, f"register_{kind}")(name, nn.ReLU() if kind == "module" else tg.ones(1))
    with pytest.raises(tg.ValueError, match=f"register_{kind}: the name is '{name}'"):
        model.state_dict()


def test_a_module_that_holds_itself_cannot_be_listed():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].owner = model
    with pytest.raises(RecursionError):
        model.parameters()


def test_a_replaced_layer_of_a_sequential_runs_is_saved_and_trains():
    model, new = nn.Sequential(nn.Linear(1, 1), nn.ReLU()), nn.Linear(1, 1, bias=False)
    nn.init.constant_(new.weight, 2)
    setattr(model, "0", new)
    assert (model[0], model[-2], model[:1], len(model)) == (new, new, [new], 2)
    y = model([3.0])
    y.backward()
    tg.optim.SGD(model.parameters(), lr=1).step()
    assert y.item() == 6
    assert {name: x.item() for name, x in model.state_dict().items()} == {"0.weight": -1}


def test_other_children_of_a_sequential_are_saved_but_do_not_run():
    model = nn.Sequential(nn.ReLU())
    model.head = nn.Linear(5, 5, bias=False)
    model.register_module("1", nn.Linear(5, 5, bias=False))
    assert (len(model), model([2.0]).item()) == (1, 2)
    assert list(model.state_dict()) == ["1.weight", "head.weight"]


def test_a_built_in_layer_takes_buffers_parameters_and_children():
    layer = nn.Linear(2, 2)
    layer.register_buffer("mask", tg.ones(2))
    layer.gain = tg.ones(1, requires_grad=True)
    layer.norm = nn.LayerNorm(2, bias=False)
    assert names(layer.named_parameters()) == ["weight", "bias", "gain", "norm.weight"]
    assert "mask" in layer.state_dict()
    assert {x.dtype for x in layer.to(tg.float64).state_dict().values()} == {tg.float64}
    assert not layer.eval().norm.training


def test_a_weight_is_a_parameter_whatever_tensor_it_holds():
    layer, source = nn.Linear(1, 1, bias=False), tg.ones((1, 1), requires_grad=True)
    assert layer.bias is None
    layer.weight, layer.bias = source * 2, tg.ones(1)
    assert names(layer.named_parameters()) == ["weight", "bias"]
    layer([3.0]).backward()
    assert (source.grad.item(), layer.bias.requires_grad) == (6, False)
    layer.bias = None
    assert (list(layer.state_dict()), layer([3.0]).item()) == (["weight"], 6)
    with pytest.raises(tg.DTypeError, match="Linear: weight got a value of type ndarray"):
        layer.weight = np.ones((1, 1))
    assert layer.weight.item() == 2


def test_the_output_projection_of_attention_can_be_any_module():
    attention, x = nn.MultiheadAttention(4, 2), tg.randn(SEQUENCE)
    y = attention(x)
    attention.out_proj = nn.Sequential(attention.out_proj, nn.Tanh())
    assert tg.array_equal(attention(x), y.tanh())
    assert "out_proj.0.weight" in attention.state_dict()
    attention.out_proj = nn.Linear(4, 7)
    assert attention(x).shape == (3, 2, 7)


def test_recurrent_weights_can_be_replaced_and_tied():
    first, second, x = nn.LSTM(4, 3), nn.LSTM(4, 3), tg.randn(SEQUENCE)
    for name, parameter in first.named_parameters():
        setattr(second, name, parameter)
    assert tg.array_equal(second(x)[0], first(x)[0])
    assert len(nn.Sequential(first, second).parameters()) == 4


class MaskedLinear(nn.Linear, abc.ABC):
    def __init__(self):
        super().__init__(2, 2)
        self.register_buffer("mask", tg.tensor([1.0, 0.0]))

    def forward(self, x):
        return super().forward(x) * self.mask


def test_a_subclass_adds_state_to_a_layer():
    layer = pickle.loads(pickle.dumps(MaskedLinear()))
    assert list(layer.state_dict()) == ["bias", "mask", "weight"]
    assert layer([1.0, 1.0])[1].item() == 0
    assert tg.gradcheck(layer, tg.randn(2))


def test_a_subclass_need_not_call_the_constructor():
    class Scaled(nn.ReLU):
        def __init__(self):
            self.gain = tg.ones(1, requires_grad=True)

    assert names(copy.deepcopy(Scaled()).named_parameters()) == ["gain"]


class SetBefore(nn.LeakyReLU):
    def __init__(self, slope):
        self.negative_slope = "mine"
        super().__init__(slope)


class SetAfter(nn.LeakyReLU):
    def __init__(self, slope):
        super().__init__(slope)
        self.negative_slope = "mine"


class SetInBody(nn.LeakyReLU):
    negative_slope = property(lambda self: "mine")


@pytest.mark.filterwarnings("ignore:SetAfter")
@pytest.mark.parametrize("cls", [SetBefore, SetAfter, SetInBody])
def test_a_subclass_may_use_an_options_name_for_itself(cls):
    for layer in cls(0.5), pickle.loads(pickle.dumps(cls(0.5))):
        assert (layer.negative_slope, layer([-2.0]).item()) == ("mine", -1)


def test_an_option_that_a_subclass_only_repeats_stays_live():
    class Repeats(nn.LeakyReLU):
        def __init__(self, slope):
            super().__init__(slope)
            self.negative_slope = slope

    class Owner(nn.Module):
        def __init__(self):
            self.layer = Repeats(0.5)
            self.layer.negative_slope = 2

    assert Owner().layer([-2.0]).item() == -4


def test_a_state_without_the_buffers_added_to_a_layer_still_loads(tmp_path):
    old, new = (nn.Sequential(nn.BatchNorm(2), nn.Linear(2, 2)) for _ in range(2))
    new[1].register_buffer("mask", tg.ones(2))
    nn.save_checkpoint(tmp_path / "old", old, tg.optim.SGD(old.parameters()))
    with pytest.warns(UserWarning, match="lacks 1.mask"):
        nn.load_checkpoint(tmp_path / "old", new)
    assert tg.array_equal(new[1].weight, old[1].weight)
    state = old.state_dict()
    with pytest.warns(UserWarning, match="lacks 1.mask"):
        new.load_state_dict(state)
    state["1.mask"] = tg.zeros(2)
    new.load_state_dict(state)
    assert new[1].mask.tolist() == [0, 0]
    del state["0.running_var"]
    with pytest.raises(tg.ValueError, match="running_var' is missing"):
        new.load_state_dict(state)
    with pytest.raises(tg.DTypeError):
        new.load_state_dict(5)
    # These were always saved.
    relu = nn.ReLU()
    relu.register_buffer("mask", tg.ones(2))
    with pytest.raises(tg.ValueError, match="mask' is missing"):
        relu.load_state_dict({})


def test_a_shallow_copy_shares_tensors_but_not_attributes():
    model = nn.Sequential(nn.GRU(1, 1))
    twin, layer = copy.copy(model), copy.copy(model[0])
    twin.append(nn.ReLU())
    layer.batch_first = True
    layer.register_buffer("note", tg.ones(1))
    assert layer.weight_ih_l0 is model[0].weight_ih_l0
    assert (len(model), model[0].batch_first, model.named_buffers()) == (1, False, [])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_deep_copy_keeps_ties_and_assigned_options(duplicate):
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False), nn.Dropout(1))
    model[1].weight, model[2].p = nn.init.constant_(model[0].weight, 3), 0
    twin = duplicate(model)
    [weight] = twin.parameters()
    assert weight is not model[0].weight
    assert twin([1.0]).item() == 9


def test_different_values_for_a_tied_tensor_are_refused(tmp_path):
    untied, tied = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    tied[1].weight = tied[0].weight
    before = [x.tolist() for x in tied.parameters()]
    nn.save_checkpoint(tmp_path / "run", untied, tg.optim.SGD(untied.parameters()))
    with pytest.raises(tg.ValueError, match=r"'0\.weight' and '1\.weight' are tied"):
        tied.load_state_dict(untied.state_dict())
    with pytest.raises(tg.ValueError, match="are tied"):
        nn.load_checkpoint(tmp_path / "run", tied)
    assert [x.tolist() for x in tied.parameters()] == before


@pytest.mark.parametrize(
    ("make", "add"),
    [
        (nn.Module, lambda module, name, x: module.register_parameter(name, x)),
        (nn.ReLU, lambda module, name, x: module.register_buffer(name, x)),
        (nn.Module, lambda module, name, x: module.register_module(name, nn.ReLU())),
        (nn.Sequential, lambda module, name, x: module.append(nn.ReLU())),
        (
            lambda: tg.optim.Adam(tg.ones(1)),
            lambda optimizer, name, x: optimizer.add_param_group(x),
        ),
    ],
)
def test_adding_one_more_runs_no_more_python_in_a_large_owner(make, add):
    def events_after(count):
        owner, events = make(), []
        for i in range(count):
            add(owner, f"item{i}", tg.ones(1))

        def trace(frame, event, argument):
            events.append(event)
            return trace

        previous = sys.gettrace()
        gc.collect()
        sys.settrace(trace)
        try:
            add(owner, "last", tg.ones(1))
        finally:
            sys.settrace(previous)
        return len(events)

    assert events_after(10) == events_after(1000)
