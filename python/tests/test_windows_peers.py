"""Convolutions, pools and resizing with random sizes and options, beside PyTorch."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tapegrad as tg

pytestmark = pytest.mark.peers


def sizes(draw, axes, low, high):
    return tuple(draw.randint(low, high) for _ in range(axes))


def planes(draw, axes, channels, batches=((), (1,), (3,))):
    longest = draw.choice([4, 12, 40 if axes > 1 else 3000])
    return (*draw.choice(batches), channels, *sizes(draw, axes, 1, longest))


def convolution(draw, axes):
    groups, ins, outs = draw.choice([1, 1, 2]), draw.choice([1, 3]), draw.choice([1, 2, 11])
    weight = (groups * outs, ins, *sizes(draw, axes, 1, 5 if axes > 1 else 20))
    options = {"dilation": sizes(draw, axes, 1, 3), "groups": groups, "padding": "same"}
    if draw.random() < 0.6:
        options |= {"stride": sizes(draw, axes, 1, 9), "padding": sizes(draw, axes, 0, 4)}
    return [planes(draw, axes, groups * ins), weight, weight[:1]], options


def transposed(draw, axes):
    groups, ins, outs = draw.choice([1, 1, 2]), draw.choice([1, 11]), draw.choice([1, 3, 11])
    weight = (groups * ins, outs, *sizes(draw, axes, 1, 5 if axes > 1 else 20))
    stride, dilation = sizes(draw, axes, 1, 4 if axes > 1 else 9), sizes(draw, axes, 1, 3)
    extra = tuple(draw.randrange(max(pair)) for pair in zip(stride, dilation, strict=True))
    options = {"stride": stride, "dilation": dilation, "output_padding": extra, "groups": groups}
    # Less than would leave nothing.
    options["padding"] = tuple(draw.randint(0, (size - 1) // 2) for size in weight[2:])
    return [planes(draw, axes, groups * ins), weight, (groups * outs,)], options


def pool(draw, axes, **options):
    kernel = sizes(draw, axes, 1, 5)
    options |= {"kernel_size": kernel, "ceil_mode": draw.random() < 0.6}
    options["stride"] = sizes(draw, axes, 1, 4)
    options["padding"] = tuple(draw.randint(0, size // 2) for size in kernel)
    return [planes(draw, axes, draw.choice([1, 2, 19]))], options


def max_pool(draw, axes):
    [shape], options = pool(draw, axes)
    # A wider step could miss x, which we refuse.
    options["dilation"] = tuple(draw.randint(1, min(size, 3)) for size in shape[-axes:])
    return [shape], options


def avg_pool(draw, axes):
    return pool(draw, axes, count_include_pad=draw.random() < 0.5)


def adaptive(draw, axes):
    return [planes(draw, axes, draw.choice([1, 19]))], {"output_size": sizes(draw, axes, 1, 15)}


def linear(draw, axes):
    shape = planes(draw, axes, draw.randint(1, 5), [(1,), (3,)])
    options = {"mode": ["linear", "bilinear"][axes - 1], "align_corners": draw.random() < 0.5}
    if draw.random() < 0.5:
        return [shape], options | {"size": sizes(draw, axes, 1, 50)}
    factors = tuple(draw.choice([0.3, 0.5, 1, 1.1, 1.7, 2, 2.2, 3]) for _ in range(axes))
    return [shape], options | {"scale_factor": factors}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "axes", "arguments"),
    [
        *((f"conv{axes}d", axes, convolution) for axes in (1, 2)),
        *((f"conv_transpose{axes}d", axes, transposed) for axes in (1, 2)),
        *((f"max_pool{axes}d", axes, max_pool) for axes in (1, 2)),
        *((f"avg_pool{axes}d", axes, avg_pool) for axes in (1, 2)),
        ("adaptive_avg_pool2d", 2, adaptive),
        *(("interpolate", axes, linear) for axes in (1, 2)),
    ],
)
def test_values_gradients_and_refusals(name, axes, arguments):
    import torch

    draw, numbers = random.Random(0), np.random.default_rng(0)
    compared = 0
    for _ in range(150):
        shapes, options = arguments(draw, axes)
        arrays = [numbers.normal(size=shape) for shape in shapes]
        ours, theirs = ([lib.tensor(a, requires_grad=True) for a in arrays] for lib in (tg, torch))
        try:
            expected = getattr(torch.nn.functional, name)(*theirs, **options)
        except RuntimeError:
            with pytest.raises(tg.Error, match=f"^{name}: "):
                getattr(tg, name)(*ours, **options)
            continue
        y = getattr(tg, name)(*ours, **options)
        y.sin().sum().backward()
        expected.sin().sum().backward()
        pairs = [(y, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True))]
        for a, b in pairs:
            what = f"{shapes} {options}"
            assert_allclose(a.numpy(), b.detach().numpy(), 1e-9, 1e-9, err_msg=what, strict=True)
        compared += 1
    assert compared > 60


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_nearest_picks_the_same_elements(axes):
    import torch

    ones = (1,) * (axes - 1)
    for length in range(4, 50):
        x = np.arange(length, dtype=np.float32).reshape(1, 1, *ones, length)
        sized = [{"size": (*ones, size)} for size in range(1, 100)]
        factors = 0.3, 0.7, 1.05, 1.1, 1.7, 2.1, 2.2
        for options in sized + [{"scale_factor": (*ones, factor)} for factor in factors]:
            expected = torch.nn.functional.interpolate(torch.tensor(x), **options)
            assert tg.interpolate(x, **options).tolist() == expected.tolist(), (length, options)
