"""What the two corpora share: the case, factories of custom ops, right ops, and host models."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import tapegrad as tg


@dataclass(frozen=True, eq=False)
class Case:
    """A function and the point at which to check it.

    `op` is None for a right function. For a bug it is the faulty custom op's name, "hook", or ""
    for a cut in the tape. `form` is set where the culprit's own error plainly has a simple form.
    """

    name: str
    function: Callable
    inputs: list
    op: str | None = None
    form: str | None = None


def case(name, function, *inputs, op=None, form=None):
    """Inputs may be tensors, which keep their strides, arrays or literals."""
    tensors = [x if isinstance(x, tg.Tensor) else tg.tensor(np.array(x)) for x in inputs]
    return Case(name, function, tensors, op, form)


def group(title, *cases):
    return [replace(each, name=f"{title}: {each.name}") for each in cases]


def several(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def doubled(right):
    """The twin of a right case: the same values, and twice the gradient."""

    def function(*inputs):
        result = right.function(*inputs)
        outputs = tuple(
            _doubling(y) if tg.is_floating(y.dtype) or tg.is_complex(y.dtype) else y
            for y in several(result)
        )
        return outputs[0] if isinstance(result, tg.Tensor) else outputs

    return Case(f"{right.name}, doubled", function, right.inputs, "doubled", "factor")


_doubling = tg.CustomOp("doubled", lambda _, x: x.clone(), lambda _, gradient: 2 * gradient)


# Data. The same arguments give the same numbers, wherever the call stands.


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def uniform(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


def cnormal(*shape, seed=0):
    return normal(*shape, seed=seed + 100) + 1j * normal(*shape, seed=seed + 200)


def conditioned(n, condition, symmetric=False):
    """A matrix whose singular values fall from 1 to 1 / condition."""
    u, v = (np.linalg.qr(normal(n, n, seed=seed)).Q for seed in (1, 1 if symmetric else 2))
    return (u * np.geomspace(1, 1 / condition, n)) @ v.T


def transposed(array):
    """These values, in column-major memory."""
    return tg.tensor(array.T.copy()).T


def every_other(array):
    """These values, with other numbers between them in memory."""
    return tg.tensor(np.stack([array, 1 - array], -1))[..., 0]


# Factories.


def rule(name, forward, backward):
    """A custom op in tensor ops: `backward(*gradients, *inputs, *outputs)`."""

    def run(context, *inputs):
        result = forward(*inputs)
        context.save_for_backward(*inputs, *several(result))
        return result

    return tg.CustomOp(
        name, run, lambda context, *gradients: backward(*gradients, *context.saved_tensors)
    )


def narrow(array):
    return array.astype(np.complex64 if array.dtype.kind == "c" else np.float32)


def kernel(name, forward, backward, single=False):
    """Like `rule`, in NumPy. With `single` it computes in 32 bits behind a 64-bit interface."""

    def on_tensors(function):
        def run(*tensors):
            arrays = [x.numpy() for x in tensors]
            with np.errstate(all="ignore"):
                result = function(*(map(narrow, arrays) if single else arrays))
            wide = np.float64 if single else np.float32
            results = tuple(
                y if y is None else tg.tensor(np.array(y, np.result_type(y, wide), order="C"))
                for y in several(result)
            )
            return results if isinstance(result, tuple) else results[0]

        return run

    return rule(name, on_tensors(forward), on_tensors(backward))


def in_float32(function):
    """Casts down, calls, and casts back."""
    return lambda *inputs: function(*(x.to(tg.float32) for x in inputs)).to(tg.float64)


def hooked(x, hook):
    x = x.clone()
    if x.requires_grad:
        x.register_hook(hook)
    return x


# Plain NumPy pieces.


def logistic(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def dot(a, b):
    return (a * b).sum(-1, keepdims=True)


def length(x):
    return np.sqrt(dot(x, x))


def scattered(gradient, x, index):
    result = np.zeros_like(x)
    np.add.at(result, index, gradient)
    return result


def iterate(step, start, tolerance):
    """Repeats `step` on an array or a tensor until it moves by less than `tolerance`."""
    y = start
    for _ in range(100):
        y, before = step(y), y
        if not abs(y - before).max() > tolerance:
            break
    return y


def kepler(tolerance):
    """Solves y = m + 0.3 sin(y). The result jumps a little whenever the count of steps changes."""
    return lambda m: iterate(lambda y: m + 0.3 * np.sin(y), m, tolerance)


# Right custom ops, which must never be blamed.

swish = kernel("swish", lambda x: x * logistic(x), lambda g, x, y: g * (y + logistic(x) * (1 - y)))
squash = rule("squash", lambda x: x * tg.rsqrt(1 + x * x), lambda g, x, y: g * (1 + x * x) ** -1.5)
product = rule("product", lambda a, b: a * b, lambda g, a, b, y: (g * b.conj(), g * a.conj()))
project = kernel("project", np.matmul, lambda g, a, b, y: (g @ b.T, a.T @ g))
shares = kernel("shares", softmax, lambda g, x, y: y * (g - dot(g, y)))
rotate = rule(
    "rotate",
    lambda x: (tg.cos(x), tg.sin(x)),
    lambda gc, gs, x, c, s: gs * c - gc * s,
)
pick = kernel("pick", lambda x, i: x[i], lambda g, x, i, y: (scattered(g, x, i), None))
cexp = kernel("cexp", np.exp, lambda g, z, y: g * y.conj())
sine32 = kernel("sine32", np.sin, lambda g, x, y: g * np.cos(x), single=True)
exp32 = kernel("exp32", np.exp, lambda g, x, y: g * y, single=True)


# Hosts. Each puts `middle` among 10 to 25 right ops, and keeps its first input near what it was.

_W1, _W2 = normal(64, 4) / 3, normal(4, 3)


def _flat(result):
    return tg.concat([tg.flatten(y) for y in several(result)])


def network(middle):
    def function(x, *rest):
        h = _flat(middle(x + 0.05 * swish(x) * tg.cos(x), *rest))
        h = project(h.reshape((1, -1)), tg.tensor(_W1[: h.shape[0]]))
        h = squash(0.5 * h) + 0.1 * h
        return tg.log_softmax(h @ _W2, -1)

    return function


def simulation(middle):
    """The middle is a force in a step of an integrator, so right paths run beside it."""

    def function(x, *rest):
        c, s = rotate(x)
        force = _flat(middle(x - 0.04 * product(c, s), *rest))
        velocity = 0.3 * force - 0.1 * tg.mean(s)
        position = tg.cumsum(velocity) * 0.5 + 1
        return squash(position), tg.sum(velocity * velocity)

    return function


def objective(middle):
    """A scalar loss, with a detach and a hook that are both harmless."""

    def function(x, *rest):
        h = hooked(x * (1 + 0.03 * squash(x)), lambda _: None)
        h = 0.5 * _flat(middle(h, *rest))
        top = tg.max(h).detach()
        spread = tg.log(tg.sum(tg.exp(h - top))) + top
        return spread + tg.sum(swish(h) * _W1[: h.shape[0], 0])

    return function


def circuit(middle):
    """For a complex first input."""

    def function(z, *rest):
        h = _flat(middle(z * cexp(0.05j * z), *rest)) * (0.3 - 0.4j)
        h = h + 0.2 * product(h, tg.roll(h, 1).conj())
        return h, squash(tg.real(tg.sum(h)) * 0.2)

    return function


def buried(alone):
    """The case inside a host, chosen by its name so that adding a case moves no other."""
    hosts = [circuit] if tg.is_complex(alone.inputs[0].dtype) else [network, simulation, objective]
    host = hosts[zlib.crc32(alone.name.encode()) % len(hosts)]
    return replace(alone, name=f"{alone.name}, in {host.__name__}", function=host(alone.function))
