"""Functions whose gradient is wrong at their point, each through one culprit.

A backward takes the incoming gradients, then the inputs, then the outputs.
"""

from dataclasses import replace

import numpy as np

import tapegrad as tg

from .cases import (
    buried,
    case,
    cnormal,
    conditioned,
    dot,
    every_other,
    group,
    hooked,
    in_float32,
    kepler,
    kernel,
    length,
    logistic,
    network,
    normal,
    objective,
    rule,
    scattered,
    sine32,
    softmax,
    squash,
    swish,
    transposed,
    uniform,
)

X = np.array([0.7, -1.3, 0.4])
POSITIVE = np.array([0.6, 1.7, 2.9])
WIDE = np.array([-2.4, -0.6, 0.3, 1.6])
M, A, B = normal(2, 3), normal(2, 2) + 2 * np.eye(2), normal(2, 2, seed=1)
Z, W = cnormal(2), cnormal(2, seed=1)
ROWS = np.array([2, 0, 2, 2])
TIMES = np.linspace(0, 1, 5000)


def bug(name, forward, backward, *inputs, form=None, make=kernel):
    """One faulty op, alone. The op and the case have the same name."""
    return case(name, make(name, forward, backward), *inputs, op=name, form=form)


def bug32(name, forward, backward, *inputs, form=None):
    return case(name, kernel(name, forward, backward, single=True), *inputs, op=name, form=form)


def sine(name, factor, make=bug):
    form = "sign" if factor == -1 else "factor"
    return make(name, np.sin, lambda g, x, y: factor * g * np.cos(x), X, form=form)


def variance_ddof(g, x, y):
    return 2 * g * (x - x.mean()) / (x.size - 1)


FACTORS = [
    sine("sin_1_001", 1.001),
    sine("sin_0_99", 0.99),
    sine("millimetres", 1000),
    bug("square_no_2", np.square, lambda g, x, y: g * x, X, form="factor"),
    bug("sqrt_no_half", tg.sqrt, lambda g, x, y: g / y, POSITIVE, form="factor", make=rule),
    bug("log10_as_log", np.log10, lambda g, x, y: g / x, POSITIVE, form="factor"),
    bug("exp2_rounded_ln2", lambda x: 2**x, lambda g, x, y: 0.69 * g * y, X, form="factor"),
    bug("mean_as_sum", np.mean, lambda g, x, y: g + 0 * x, M, form="factor"),
    bug("var_ddof", np.var, variance_ddof, M, form="factor"),
]

SIGNS = [
    bug("cos_sign", np.cos, lambda g, x, y: g * np.sin(x), X, form="sign"),
    bug("reciprocal_sign", lambda x: 1 / x, lambda g, x, y: g * y * y, X, form="sign", make=rule),
    bug("subtract_sign", np.subtract, lambda g, a, b, y: (g, g), X, POSITIVE, form="sign"),
    bug("tanh_plus", np.tanh, lambda g, x, y: g * (1 + y * y), X),
    bug("abs_no_sign", np.abs, lambda g, x, y: g, X),
]

TERMS = [
    bug("silu_one_term", lambda x: x * logistic(x), lambda g, x, y: g * logistic(x), X),
    bug("softmax_diagonal", softmax, lambda g, x, y: g * y * (1 - y), M),
    bug("softmax_axis", softmax, lambda g, x, y: y * (g - (g * y).sum(0)), M),
    bug("normalize_fixed_norm", lambda x: x / length(x), lambda g, x, y: g / length(x), X),
    bug("xlogx_no_one", lambda x: x * np.log(x), lambda g, x, y: g * np.log(x), POSITIVE),
    bug("forgotten_decay", lambda x: np.sin(x) + 2e-3 * x * x, lambda g, x, y: g * np.cos(x), X),
    bug("kepler_one_step", kepler(1e-12), lambda g, m, y: g * (1 + 0.3 * np.cos(y)), POSITIVE),
    bug("sigmoid_of_input", tg.sigmoid, lambda g, x, y: g * x * (1 - x), X, make=rule),
    bug("exp_of_input", np.exp, lambda g, x, y: g * x, X),
    bug("softplus_of_output", lambda x: np.log1p(np.exp(x)), lambda g, x, y: g * logistic(y), X),
]


def logdet(a):
    return tg.slogdet(a)[1]


def solve_untransposed(g, a, b, y):
    h = tg.solve(a, g)
    return -tg.outer(h, y), h


def matmul_flipped(g, a, b, y):
    return g @ b.T, g.T @ a


TRANSPOSES = [
    bug("logdet_T", logdet, lambda g, a, y: g * tg.inv(a), A, form="transpose", make=rule),
    bug("weight_T", np.matmul, matmul_flipped, A, B, form="transpose"),
    bug("transpose_not_undone", np.transpose, lambda g, x, y: g, B, form="transpose"),
    bug("matvec_T", lambda x: A @ x, lambda g, x, y: A @ g, X[:2], form="transpose"),
    bug("inv_untransposed", tg.inv, lambda g, a, y: -y @ g @ y, A, make=rule),
    bug("solve_untransposed", tg.solve, solve_untransposed, A, X[:2], make=rule),
    bug("reshape_for_transpose", np.transpose, lambda g, x, y: g.reshape(x.shape), M),
]

CONJUGATES = [
    bug("cexp_conj", np.exp, lambda g, z, y: g * y, Z, form="conjugate"),
    bug("cmul_conj", np.multiply, lambda g, a, b, y: (g * b.conj(), g * a), Z, W, form="conjugate"),
    bug("cabs_conj", np.abs, lambda g, z, y: g * z.conj() / y, Z, form="conjugate"),
    bug("conj_as_identity", np.conj, lambda g, z, y: g, Z, form="conjugate"),
    bug("power_no_2", lambda z: np.abs(z) ** 2, lambda g, z, y: g * z, Z, form="factor"),
    bug("imaginary_dropped", np.square, lambda g, z, y: (2 * g * z.conj()).real + 0j, Z),
]


def take(x, index):
    return x[index]


def assigned(g, x, index, y):
    result = np.zeros_like(x)
    result[index] += g  # NumPy keeps only the last of a repeated index.
    return result, None


def last_skipped(g, x, y):
    result = g * np.cos(x)
    result.flat[-1] = 0
    return result


def one_element(index, factor):
    def backward(g, x, y):
        result = g * np.cos(x)
        result.flat[index] *= factor
        return result

    return backward


def tail_sums(g):
    return np.cumsum(g[::-1])[::-1]


INDICES = [
    bug("take_assigns", take, assigned, X, ROWS, form="duplicates"),
    bug("embedding_assigns", take, assigned, normal(3, 2), np.array([1, 0, 1]), form="duplicates"),
    bug("take_one_based", take, lambda g, x, i, y: (scattered(g, x, i - 1), None), X, ROWS),
    bug("cumsum_forwards", np.cumsum, lambda g, x, y: np.cumsum(g), WIDE),
    bug("cumsum_exclusive", np.cumsum, lambda g, x, y: tail_sums(g) - g, WIDE),
    bug("roll_same_way", lambda x: np.roll(x, 1), lambda g, x, y: np.roll(g, 1), X),
    bug("sort_not_inverted", np.sort, lambda g, x, y: g[np.argsort(x)], X),
    bug("edge_pad_cropped", lambda x: np.pad(x, 1, "edge"), lambda g, x, y: g[1:-1], X),
    bug("broadcast_first_row", lambda a, b: a + b, lambda g, a, b, y: (g, g[0]), M, X),
    bug("last_skipped", np.sin, last_skipped, M),
    bug("one_element", np.sin, one_element(2, 1.05), WIDE),
]


def huber(x):
    return np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5)


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def relu(x):
    return np.maximum(x, 0)


def leaky(x):
    return np.where(x > 0, x, 0.01 * x)


def sincos(x):
    return np.sin(x), np.cos(x)


def fused(a, b, c):
    return a * b + c


PARTS = [
    bug("huber_negative_tail", huber, lambda g, x, y: g * np.minimum(x, 1), WIDE),
    bug("elu_negative_side", elu, lambda g, x, y: g * np.where(x > 0, 1, y), WIDE),
    bug("leaky_as_relu", leaky, lambda g, x, y: g * (x > 0), WIDE),
    bug("clip_passes_top", lambda x: np.clip(x, -1, 1), lambda g, x, y: g * (x > -1), WIDE),
    bug("all_zeros", np.tanh, lambda g, x, y: np.zeros_like(x), X, form="zeros"),
    bug("bias_none", fused, lambda g, a, b, c, y: (g * b, g * a, None), X, X, X, form="zeros"),
    bug("swapped", np.multiply, lambda g, a, b, y: (g * a, g * b), X, POSITIVE),
    bug("divisor_unsquared", np.divide, lambda g, a, b, y: (g / b, -g * a / b), X, POSITIVE),
    bug("second_output_ignored", sincos, lambda gs, gc, x, s, c: gs * c, X),
    bug("second_output_sign", sincos, lambda gs, gc, x, s, c: gs * c + gc * s, X),
    # Both branches are computed, and the mask multiplies a NaN.
    bug("masked_nan", lambda x: relu(x) ** 1.5, lambda g, x, y: 1.5 * g * x**0.5 * (x > 0), X),
    # The rule divides by a factor that is zero.
    bug("prod_divides", np.prod, lambda g, x, y: g * y / x, [0.7, 0.0, -1.3]),
]

# All but the first are right when the incoming gradient is a single 1 among zeros.
INCOMING = [
    bug("ignores_gradient", np.sin, lambda g, x, y: np.cos(x), X),
    bug("loss_ignores_gradient", lambda x: (x * x).sum(), lambda g, x, y: 2 * x, X),
    bug("abs_of_gradient", np.sin, lambda g, x, y: abs(g) * np.cos(x), -X),
    bug("positive_gradient_only", np.sin, lambda g, x, y: np.maximum(g, 0) * np.cos(x), -WIDE),
    bug("gradient_twice", np.exp, lambda g, x, y: g * g * y, X),
]
CLIPS = bug("clips_gradient", np.sin, lambda g, x, y: np.clip(g, -1, 1) * np.cos(x), X)
FLUSHES = bug("flushes_gradient", np.sin, lambda g, x, y: g * (abs(g) > 1e-7) * np.cos(x), X)


def cached(name, forward, backward):
    """An op that keeps its input outside the context, where the next call overwrites it."""
    cache = {}

    def remember(x):
        cache["x"] = x.copy()
        return forward(x)

    return kernel(name, remember, lambda g, x, y: backward(g, cache["x"]))


cached_sin = cached("cached_sin", np.sin, lambda g, x: g * np.cos(x))
cached_relu = cached("cached_relu", relu, lambda g, x: g * (x > 0))

CACHES = [
    case("cache, in series", lambda x: cached_sin(2 * cached_sin(x)), X, op="cached_sin"),
    case("cache, parallel", lambda x: cached_relu(x) - 2 * cached_relu(-x), X, op="cached_relu"),
]


def hook(name, change, form=None):
    return case(name, lambda x: -3 * tg.sin(hooked(x * x, change)), X, op="hook", form=form)


HOOKS = [
    hook("hook halves", lambda g: g / 2, "factor"),
    hook("hook reverses", lambda g: -g, "sign"),
    hook("hook freezes", tg.zeros_like, "zeros"),
    hook("hook clips", lambda g: tg.clip(g, -0.01, 0.01)),
    hook("hook masks an element", lambda g: g * np.array([1.0, 0.0, 1.0])),
]


def cut(name, function, *inputs):
    return case(name, function, *inputs, op="")


def scaled_without_grad(x):
    with tg.no_grad():
        scale = tg.stddev(x)
    return x / scale


CUTS = [
    cut("detached factor", lambda x: x * tg.sin(x).detach(), X),
    cut("detached mean", lambda x: tg.tanh(x - tg.mean(x).detach()), X),
    cut("detached target", lambda a, b: (a - b.detach()) ** 2, X, POSITIVE),
    cut("norm through item", lambda x: x / tg.norm(x).item(), X),
    cut("term through numpy", lambda x: x + tg.tensor(np.arctan(x.numpy())), X),
    cut("scale under no_grad", scaled_without_grad, X),
    cut("straight through", lambda x: x + (tg.tanh(x) - x).detach(), X),
]

PLAIN = [
    *group("factor", *FACTORS),
    *group("sign", *SIGNS),
    *group("formula", *TERMS),
    *group("transpose", *TRANSPOSES),
    *group("complex", *CONJUGATES),
    *group("index", *INDICES),
    *group("part", *PARTS),
    *group("incoming", *INCOMING),
    *group("state", *CACHES),
    *group("hook", *HOOKS),
    *group("cut", *CUTS),
]
_BY_NAME = {each.name.partition(": ")[2]: each for each in PLAIN}


def vary(base, how, *inputs, around=lambda f: f):
    """A bug, or the name of a plain one, at other inputs or with other ops around it."""
    base = _BY_NAME[base] if isinstance(base, str) else base
    name = f"{base.name.rpartition(': ')[2]}, {how}"
    inputs = inputs or base.inputs
    return case(name, around(base.function), *inputs, op=base.op, form=base.form)


def then(after):
    return lambda f: lambda *inputs: after(f(*inputs))


def scaled(base, inner, outer, host=lambda f: f):
    """In other units: the first input is `inner` times as large, and the result `outer` times."""
    plain = vary(base, f"in {inner:g} and out {outer:g}", around=host)
    first, *rest = plain.inputs
    return replace(
        plain,
        function=lambda x, *others: outer * plain.function(x / inner, *others),
        inputs=[first * inner, *rest],
    )


def lifted(base, offset):
    return vary(base, f"plus {offset:g}", around=then(lambda y: y + offset))


def memory_order(x):
    return x.ravel(order="K").reshape(x.shape)


def dense(x):
    """What a kernel sees if it takes the pointer and forgets the stride."""
    if x.strides[0] < x.itemsize:
        return x
    return np.lib.stride_tricks.as_strided(x, strides=(x.itemsize,))


DENSE_INPUT = bug(
    "memory_order", np.sin, lambda g, x, y: g * np.cos(memory_order(x)), transposed(M)
)

LAYOUTS = group(
    "layout",
    DENSE_INPUT,
    bug("stride_forgotten", np.exp, lambda g, x, y: g * np.exp(dense(x)), every_other(X)),
    vary(DENSE_INPUT, "after a transpose", M, around=lambda f: lambda x: f(swish(x).T)),
    vary(DENSE_INPUT, "in network", M, around=lambda f: network(lambda x: f(x.T))),
)

GRADIENT_SIZES = group(
    "incoming",
    CLIPS,
    vary(CLIPS, "under a loss scale", around=then(lambda y: 1024 * y)),
    scaled(CLIPS, 1, 100, objective),
    scaled(FLUSHES, 1, 1e-9),
)

SCALES = group(
    "scale",
    scaled("square_no_2", 1, 1e-10),
    scaled("sin_1_001", 1, 1e10),
    scaled("sin_0_99", 1e-10, 1e-10),
    scaled("cos_sign", 1e10, 1),
    scaled("softmax_diagonal", 1e-9, 1),
    scaled("all_zeros", 1e5, 1e-5),
    scaled("take_assigns", 1e10, 1e-10),
    scaled("cexp_conj", 1, 1e-9),
    scaled("hook halves", 1e8, 1),
    scaled("detached factor", 1, 1e-8),
    scaled("silu_one_term", 1, 1e-8, network),
    scaled("weight_T", 1e-8, 1e8, objective),
    scaled("exp2_rounded_ln2", 1e9, 1, network),
    vary("square_no_2", "at 1e-10", 1e-10 * X),
    vary("log10_as_log", "at 1e10", 1e10 * POSITIVE),
    vary("reciprocal_sign", "at 1e6", 1e6 * X),
    vary("normalize_fixed_norm", "at 1e9", 1e9 * X),
    vary("norm through item", "at 1e-9", 1e-9 * X),
    vary("swapped", "tiny and huge", 1e-9 * X, 1e9 * POSITIVE),
    vary("cmul_conj", "at 1e-8", 1e-8 * Z, 1e-8 * W),
    vary("sqrt_no_half", "over decades", [1e-10, 1.0, 1e10]),
    # A right and much larger gradient stands beside the wrong one.
    vary("one_element", "the smallest", around=then(lambda y: y * np.array([1e6, 1, 1e-6, 1]))),
    vary("cos_sign", "in a tiny output", around=lambda f: lambda x: (1e6 * swish(x), 1e-8 * f(x))),
    vary("cos_sign", "in a slight term", around=lambda f: lambda x: squash(x) + 1e-3 * f(x)),
    vary("square_no_2", "in a faint input", X, X, around=lambda f: lambda a, b: a + 1e-7 * f(b)),
)

OFFSETS = group(
    "offset",
    lifted("sin_0_99", 1e7),
    lifted("square_no_2", 1e10),
    lifted("all_zeros", 1e9),
    lifted("last_skipped", 1e8),
    lifted("detached mean", 1e8),
    lifted("hook reverses", 1e9),
    vary("cos_sign", "at 1e8", 1e8 + X),
    vary("var_ddof", "at 1e7", 1e7 + M),
    vary("softmax_diagonal", "at 1e6", 1e6 + M),
    vary("tanh_plus", "in a lifted loss", around=lambda f: then(lambda y: y + 1e8)(objective(f))),
)


def last_pivot(a):
    return tg.cholesky((a + a.T) / 2)[-1, -1]


def pivot_no_half(g, a, y):
    row = tg.inv(tg.cholesky((a + a.T) / 2))[-1]
    return g * y * tg.outer(row, row)


log = kernel("right_log", np.log, lambda g, x, y: g / x)
NEAR_SINGULAR = conditioned(3, 1e8, symmetric=True)

EDGES = group(
    "edge",
    # Guards in the backward alone, which are harmless at unit scale.
    bug("log_guarded", np.log, lambda g, x, y: g / (x + 1e-8), [3e-8, 0.5]),
    bug("sqrt_clamped", np.sqrt, lambda g, x, y: g / np.maximum(2 * y, 1e-4), [1e-10, 2.0]),
    bug("norm_guarded", length, lambda g, x, y: g * x / (y + 1e-12), 1e-10 * X),
    bug("acos_clamped", np.arccos, lambda g, x, y: -g / np.sqrt(1.000001 - x * x), [0.999999, 0.2]),
    bug("relu_threshold", relu, lambda g, x, y: g * (x > 1e-4), [3e-5, 1.0]),
    bug("tanh_cut_off", np.tanh, lambda g, x, y: g * (1 - y * y) * (abs(x) < 6), [7.0, 0.5]),
    bug("sigmoid_overflow", logistic, lambda g, x, y: g * np.exp(-x) * y * y, [-800.0, 0.5]),
    bug("pivot_no_half", last_pivot, pivot_no_half, NEAR_SINGULAR, form="factor", make=rule),
    vary("xlogx_no_one", "at 1e-9", 1e-9 * POSITIVE),
    vary("reciprocal_sign", "near a pole", [1 + 1e-7], around=lambda f: lambda x: f(x - 1)),
    vary("abs_no_sign", "near the kink", [-3e-7, 2e-7]),
    vary("sin_0_99", "oscillating", around=lambda f: lambda x: f(1e6 * x)),
    vary("square_no_2", "saturated", [4.0, 4.3], around=then(tg.sigmoid)),
    vary("logdet_T", "ill-conditioned", conditioned(3, 1e7)),
    vary("solve_untransposed", "ill-conditioned", conditioned(3, 1e6), X),
    bug("loose_solver", kepler(1e-6), lambda g, m, y: g / (1 + 0.3 * np.cos(y)), POSITIVE),
    # The right op at the edge is hard to check, and is not the culprit.
    vary("sin_0_99", "after a right log", 1e-8 * POSITIVE, around=lambda f: lambda x: f(log(x))),
)

FLOAT32 = group(
    "float32",
    sine("sin32_2", 2, bug32),
    sine("sin32_1_02", 1.02, bug32),
    buried(sine("sin32_sign", -1, bug32)),
    buried(bug32("softmax32_diagonal", softmax, lambda g, x, y: g * y * (1 - y), M)),
    bug32("lifted32", lambda x: 100 + x * x, lambda g, x, y: g * x, X, form="factor"),
    bug32("zeros32", np.exp, lambda g, x, y: 0 * g, 1e-8 * X, form="zeros"),
    bug32("log32_guarded", np.log, lambda g, x, y: g / (x + 1e-7), [2e-7, 0.5]),
    bug32("weight32_T", np.matmul, matmul_flipped, A, B, form="transpose"),
    bug32("cexp32_conj", np.exp, lambda g, z, y: g * y, Z, form="conjugate"),
    bug32("one_element32", np.sin, one_element(1, 1.2), 200 + WIDE),
    scaled(sine("sin32_half", 0.5, bug32), 1e6, 1e-6),
    vary("silu_one_term", "between casts", around=in_float32),
    vary("hook halves", "between casts", around=in_float32),
    vary("detached factor", "between casts", around=in_float32),
    # The noisy op is the right one.
    vary("sin_0_99", "after a right kernel", around=lambda f: lambda x: f(sine32(x))),
    vary("take_assigns", "before a right kernel", around=then(sine32)),
)


def lanes_only(g, x, y):
    """A vector loop without its remainder."""
    return 2 * g * x * (np.arange(x.size) < x.size // 8 * 8)


ONE_REPEAT = np.append(np.arange(120), 57)

LARGE = group(
    "large",
    vary("var_ddof", "of 300", normal(300)),
    bug("remainder_loop", lambda x: dot(x, x), lanes_only, uniform(0.5, 1.5, 257)),
    bug("one_of_400", lambda x: np.sin(x).sum(), one_element(271, 1.1), uniform(-1, 1, 400)),
    vary("take_assigns", "one repeat", normal(120), ONE_REPEAT),
    vary("sin_0_99", "in a long sum", 1.3, around=lambda f: lambda a: tg.sum(f(a * TIMES))),
)

PLANTED = [
    *PLAIN,
    *map(buried, PLAIN),
    *LAYOUTS,
    *GRADIENT_SIZES,
    *SCALES,
    *OFFSETS,
    *EDGES,
    *FLOAT32,
    *LARGE,
]
