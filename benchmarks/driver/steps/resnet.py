"""ResNet-18, for 1,000 classes."""

import math
from typing import Any

from .dialects import Dialect, Function, Parameters
from .layers import affine, pair, scale_and_shift

CLASSES = 1000


def training_step(d: Dialect, batch: int, side: int, width: int = 64) -> Function:
    p: Parameters = {}
    statistics = {}

    def convolution(name: str, inputs: int, outputs: int, window: int, stride: int) -> Function:
        """With its batch norm."""
        bound = math.sqrt(6 / (inputs * window**2))
        p[name] = d.numbers(outputs, inputs, window, window, bound=bound)
        p.update(scale_and_shift(d, f"{name} norm", outputs))
        statistics[name] = d.numbers(outputs, bound=0), d.numbers(outputs, bound=0, centre=1)

        def apply(x: Any) -> Any:
            x = d.f.conv2d(x, p[name], None, stride, window // 2)
            return d.f.batch_norm(x, *statistics[name], *pair(p, f"{name} norm"), training=True)

        return apply

    def block(name: str, inputs: int, outputs: int) -> Function:
        stride = outputs // inputs
        first = convolution(f"{name} first", inputs, outputs, 3, stride)
        second = convolution(f"{name} second", outputs, outputs, 3, 1)
        skip = convolution(f"{name} skip", inputs, outputs, 1, stride) if stride > 1 else None
        return lambda x: second(first(x).relu_()).add_(skip(x) if skip else x).relu_()

    stem = convolution("stem", 3, width, 7, 2)
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = [block(str(n), *widths[n : n + 2]) for n in range(8)]
    p.update(affine(d, "classes", CLASSES, widths[-1]))

    def loss(p: Parameters, x: Any, labels: Any) -> Any:
        x = d.f.max_pool2d(stem(x).relu_(), 3, 2, 1)
        for apply in blocks:
            x = apply(x)
        return d.f.cross_entropy(d.f.linear(x.mean((2, 3)), *pair(p, "classes")), labels)

    return d.step(loss, p, [d.numbers(batch, 3, side, side), d.labels(batch, count=CLASSES)], "SGD")
