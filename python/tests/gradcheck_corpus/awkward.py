"""Right functions that are hard to check by differences.

Each has a true derivative at its point, which is not all zero and which its backward gives.
"""

import numpy as np

import tapegrad as tg

from .cases import (
    case,
    cexp,
    circuit,
    cnormal,
    conditioned,
    dot,
    every_other,
    exp32,
    group,
    hooked,
    in_float32,
    iterate,
    kepler,
    kernel,
    network,
    normal,
    objective,
    pick,
    product,
    project,
    shares,
    simulation,
    sine32,
    softmax,
    squash,
    swish,
    transposed,
    uniform,
)

X = np.array([0.7, -1.3, 0.4])
POSITIVE = np.array([0.6, 1.7, 2.9])
TIMES = np.linspace(0, 1, 20_000)
LABELS = np.array([2, 0, 1, 2])


def lennard_jones(r):
    u = (3.4e-10 / r) ** 6
    return 6.6e-21 * (u * u - u)


def gaussian_nll(x, mean, sigma):
    return tg.sum(0.5 * ((x - mean) / sigma) ** 2 + tg.log(sigma))


SCALES = group(
    "scale",
    case("tiny output", lambda x: 1e-10 * tg.sin(x), X),
    case("huge output", lambda x: 1e10 * tg.tanh(x), X),
    case("tiny input", lambda x: tg.sin(1e10 * x), 1e-10 * X),
    case("huge input", lambda x: tg.sin(1e-10 * x), 1e10 * X),
    case("tiny in, huge out", lambda x: 1e10 * swish(1e8 * x), 1e-8 * X),
    case("huge in, tiny out", lambda x: 1e-10 * squash(1e-7 * x), 1e7 * X),
    case("cube of tiny", lambda x: x**3, 1e-9 * X),
    case("cube of huge", lambda x: x**3, 1e9 * X),
    case("log of huge", tg.log, 1e10 * POSITIVE),
    case("unit vector of tiny", lambda x: x / tg.norm(x), 1e-10 * X),
    # The size of an input says nothing here of the scale on which the function varies.
    case("tiny input of a unit function", tg.exp, 1e-10 * X),
    case("tiny input beside a unit term", lambda x: tg.cos(x + 1), [1e-10, -3e-8, 2e-6]),
    case("zero input of a narrow function", lambda x: tg.tanh(1e9 * x + 0.3), [0.0, 0.0]),
    case("zero input of a wide function", lambda x: tg.exp(1e-9 * x), [0.0, 0.0]),
    case("unit input of a wide function", lambda x: tg.sqrt(1e8 + x), X),
    case("atoms in metres and joules", lennard_jones, [3.5e-10, 4.4e-10, 7e-10]),
    case("diode", lambda v, i: i * tg.expm1(v / 0.02585), [0.3, 0.65], 1e-10),
)

MIXED = group(
    "mixed",
    case("log over twenty decades", tg.log, np.geomspace(1e-10, 1e10, 7)),
    case("reciprocal over decades", tg.reciprocal, [3e-9, -2e-3, 5.0, -7e8]),
    case("product of decades", tg.prod, [2e-10, 3e-4, 1.5, 4e5, 7e9]),
    case("sum of logs", lambda x: tg.sum(tg.log(x)), [1e-8, 0.3, 2e7]),
    case("own units", lambda x: tg.sin(tg.sum(x * np.array([1e9, 1, 1e-9]))), [2e-10, 0.3, 4e8]),
    case("tiny times huge", lambda a, b: tg.sin(a * b), 1e-9 * X, 1e9 * POSITIVE),
    case("outputs far apart", lambda x: (1e-9 * tg.cos(x), 1e9 * tg.exp(x)), X),
    case("elements far apart", lambda x: tg.sin(x) * np.array([1e-10, 1, 1e10]), X),
    case("one input hardly matters", lambda a, b: tg.sin(a) + 1e-8 * tg.cos(b), X, POSITIVE),
    case("squares of unlike sizes", lambda x: tg.sum(x * x), [1e4, 1.0, 1e-3]),
    case("Arrhenius", lambda a, e, t: a * tg.exp(-e / (8.314 * t)), 1e10, 7.5e4, [290.0, 450.0]),
    case("narrow Gaussian", gaussian_nll, 5 + 1e-6 * X, 5.0, 2e-6),
    case("matmul of unlike factors", project, 1e-8 * normal(2, 3), 1e7 * normal(3, 2)),
)

OFFSETS = group(
    "offset",
    case("1e6 on the output", lambda x: 1e6 + tg.tanh(x), X),
    case("1e10 on the output", lambda x: 1e10 + tg.sin(x), X),
    case("added and taken away", lambda x: (tg.exp(x) + 1e8) - 1e8, X),
    case("inside", lambda x: tg.sin(x + 1e7), X),
    case("on the input", tg.sin, 1e8 + X),
    case("pulse at a timestamp", lambda t: tg.exp(-((t - 1.7e9) ** 2)), 1.7e9 + X),
    case("softmax of shifted logits", shares, 1e6 + X),
    case("logsumexp of shifted logits", tg.logsumexp, X - 1e7),
    case("variance of shifted data", tg.var, 1e8 + normal(5)),
    case("layer_norm of shifted data", lambda x: tg.layer_norm(x, 4), 1e5 + normal(4)),
    case("distance on a map", lambda a, b: tg.norm(a - b), 6.4e6 + X, 6.4e6 + POSITIVE),
    case("tiny signal on one", lambda x: 1 + 1e-9 * tg.sin(x), X),
)

EDGES = group(
    "edge",
    case("log", tg.log, [3e-7, 2e-10]),
    case("sqrt", tg.sqrt, [1e-10, 4e-7, 1.0]),
    case("fractional power", lambda x: x**1.5, [2e-9, 5e-5]),
    case("entropy", lambda p: -tg.sum(p * tg.log(p)), [1e-8, 0.3, 0.7]),
    case("acos", tg.acos, [1 - 1e-8, -1 + 1e-6]),
    case("logit", lambda p: tg.log(p) - tg.log1p(-p), [1e-9, 0.5, 1 - 1e-9]),
    case("Lorentz factor", lambda v: tg.rsqrt(1 - v * v), [0.9999999]),
    case("far from zero", lambda x: tg.sqrt(x - 1000), [1000.00001, 1000.5]),
    case("barrier between inputs", lambda a, b: -tg.log(b - a), X, X + 1e-7),
    case("both sides", lambda x: tg.sqrt((x - 2) * (2.000001 - x)), [2.0000003]),
    case("exp about to overflow", tg.exp, [690.0, 704.0]),
    case("atan2 near the origin", tg.atan2, 1e-9 * X, 1e-9 * POSITIVE),
)

POLES = group(
    "pole",
    case("simple", lambda x: 1 / (x - 1), [1 + 1e-7, 1 - 3e-5]),
    case("double", lambda x: (x - 3) ** -2, [3 + 2e-6]),
    case("tan", tg.tan, [np.pi / 2 - 1e-6, 0.3]),
    case("resonance", lambda w: 1 / ((w - 50) ** 2 + 1e-10), [50 + 7e-6]),
    case("close charges", lambda a, b: 1 / tg.norm(a - b), X, X + 1e-6 * POSITIVE),
    # A wide step sees the smooth part alone, and converges to the wrong slope.
    case("weak, on a slope", lambda x: x + 1e-10 / (x - 1), [1 + 2e-5]),
    case("narrow bump on a slope", lambda x: x + 1e-5 * tg.exp(-1e10 * (x - 1) ** 2), [1.000007]),
)

KINKS = group(
    "near a kink",
    case("relu", tg.relu, [3e-7, -2e-8, 1.0]),
    case("abs away from zero", lambda x: tg.abs(x - 2), [2 + 5e-7, 2 - 1e-5]),
    case("max almost tied", tg.max, [1.0, 1 + 4e-7, 0.2]),
    case("sort almost tied", tg.sort, [0.5, 0.5 - 3e-7, 0.5 + 1e-4]),
    case("clip", lambda x: tg.clip(x, -1, 1) ** 3, [1 - 2e-7, -1 - 2e-7, 0.3]),
    case("slight bend", lambda x: tg.sin(x) + 0.01 * tg.relu(x - 1), [1.00002, 0.99997]),
    case("jump of floor", lambda x: x * tg.floor(x), [3 + 4e-7, 2 - 1e-5]),
    case("small jump", lambda x: tg.where(x > 1, x * x + 1e-6, x * x), [1.00001, 0.9999995]),
    case("wrapped angle", lambda x: tg.remainder(x, 2 * np.pi), [200 * np.pi + 1e-5]),
    case("branch cut of atan2", tg.atan2, [2e-7], [-1.0]),
    case("smoothed abs", lambda x: tg.sqrt(x * x + 1e-16), [2e-8, -1e-7]),
    # The slope is continuous at these points, and the curvature is not.
    case("elu at its seam", tg.elu, [0.0, -0.5]),
    case("Huber at its seam", lambda x: tg.where(x < 1, 0.5 * x * x, x - 0.5), [1.0, 0.2]),
)

WAVES = group(
    "oscillation",
    case("1e4", lambda x: tg.sin(1e4 * x), X),
    case("1e8", lambda x: tg.cos(1e8 * x), X),
    case("chirp", lambda x: tg.sin(x * x), [30.0, 3000.0]),
    case("sin of reciprocal", lambda x: tg.sin(1 / x), [1e-4, 3e-3]),
    case("ripple on a slope", lambda x: x + 1e-6 * tg.sin(1e6 * x), X),
    # Round steps are whole periods of these.
    case("period of 1e-6", lambda x: tg.sin(2e6 * np.pi * x), [0.1234561]),
    case("period of 2**-16", lambda x: x + tg.sin(2**17 * np.pi * x), [1.000001]),
    case("positional code", lambda p: tg.sin(p * np.geomspace(1, 1e-4, 5)), 40_000.0),
)

FLAT = group(
    "saturation",
    case("tanh", tg.tanh, [7.0, -9.0]),
    case("sigmoid near one", tg.sigmoid, [14.0, 18.0]),
    case("sigmoid near zero", tg.sigmoid, [-30.0, -200.0]),
    case("erf", tg.erf, [3.5, -4.0]),
    case("some units dead", tg.tanh, [0.3, 40.0, -60.0]),
    case("confident softmax", lambda x: tg.softmax(x, 0), [15.0, 0.0, -10.0]),
    case("confident loss", lambda x: tg.cross_entropy(x, [0]), [[14.0, 0.5, -1.0]]),
    case("Gaussian tail", lambda x: tg.exp(-x * x), [6.0, 20.0]),
    case("stationary elements", lambda x: x**3 + tg.cos(x), [0.0, 1.0]),
    case("near a minimum", lambda x: 1 + tg.sum((x - X) ** 2), X + 1e-6 * POSITIVE),
)

CANCELLATION = group(
    "cancellation",
    case("one minus cos", lambda x: 1 - tg.cos(x), [1e-4, -3e-5]),
    case("naive expm1", lambda x: tg.exp(x) - 1, [1e-10, -2e-9]),
    case("naive log1p", lambda x: tg.log(1 + x), [3e-10, 1e-7]),
    case("difference of roots", lambda x: tg.sqrt(x + 1) - tg.sqrt(x), [1e8, 3e6]),
    case("small root", lambda b, c: tg.sqrt(b * b - 4 * c) - b, 1e4, 1.3),
    case("one-pass variance", lambda x: tg.mean(x * x) - tg.mean(x) ** 2, 1e4 + normal(5)),
    case("expanded quartic", lambda x: (((x - 4) * x + 6) * x - 4) * x + 1, [1.01, 0.98]),
    case("difference quotient", lambda x: (tg.sin(x + 1e-7) - tg.sin(x)) / 1e-7, X),
    case("invariant beside a slope", lambda x: (tg.sum(tg.softmax(x, 0)), tg.sin(x)), X),
)


def symmetric(a):
    return (a + a.T) / 2


def cholesky(a):
    return tg.cholesky(symmetric(a))


def logdet(a):
    return tg.slogdet(a)[1]


def gaussian_process(width, y):
    t = np.linspace(0, 1, 8)
    covariance = tg.exp(-((t[:, None] - t) ** 2) / width**2) + 1e-8 * np.eye(8)
    volume = 2 * tg.sum(tg.log(tg.diagonal(cholesky(covariance))))
    return tg.sum(y * tg.solve(covariance, y)) + volume


HILBERT = 1 / (1 + np.arange(5) + np.arange(5)[:, None])
UNITS = np.array([1e-5, 1, 1e5])

MATRICES = group(
    "matrix",
    case("solve at 1e5", tg.solve, conditioned(3, 1e5), X),
    case("solve at 1e9", tg.solve, conditioned(3, 1e9), X),
    case("solve with Hilbert", tg.solve, HILBERT, normal(5)),
    case("only the right-hand side", lambda b: tg.solve(HILBERT, b), normal(5)),
    case("inv at 1e7", tg.inv, conditioned(3, 1e7)),
    case("inv of tiny", tg.inv, 1e-9 * conditioned(3, 10)),
    case("inv in mixed units", tg.inv, conditioned(3, 10) * UNITS),
    case("slogdet at 1e8", logdet, conditioned(4, 1e8)),
    case("slogdet of huge", logdet, 1e10 * conditioned(3, 100)),
    case("cholesky at 1e4", cholesky, conditioned(3, 1e4, symmetric=True)),
    case("Gaussian process", gaussian_process, 0.7, np.sin(np.arange(8) / 3)),
    case("normal equations", lambda a, b: tg.solve(a.T @ a, a.T @ b), conditioned(3, 1e3), X),
    # These throw a small step away.
    case("cholesky at 1e9", cholesky, conditioned(3, 1e9, symmetric=True)),
    case("cholesky of tiny", cholesky, 1e-10 * conditioned(3, 10, symmetric=True)),
    case("cholesky of near twins", cholesky, [[1, 1 - 1e-7], [1 - 1e-7, 1]]),
    case("inv of a diagonal", lambda d: tg.inv(d * np.eye(2)), [1e-6, 1.0]),
)

log32 = kernel("log32", np.log, lambda g, x, y: g / x, single=True)
lifted32 = kernel("lifted32", lambda x: 100 + np.sin(x), lambda g, x, y: g * np.cos(x), single=True)
hidden32 = kernel("hidden32", lambda x: (x * x + 300) - 300, lambda g, x, y: 2 * g * x, single=True)
softmax32 = kernel("softmax32", softmax, lambda g, x, y: y * (g - dot(g, y)), single=True)
energy32 = kernel("energy32", lambda x: (x * x).sum(), lambda g, x, y: 2 * g * x, single=True)
cexp32 = kernel("cexp32", np.exp, lambda g, z, y: g * y.conj(), single=True)

FLOAT32 = group(
    "float32",
    case("cast and back", in_float32(lambda x: x), X),
    case("tanh", in_float32(tg.tanh), X),
    case("matmul", in_float32(tg.matmul), normal(2, 4), normal(4, 2)),
    case("layer_norm", in_float32(lambda x: tg.layer_norm(x, 5)), normal(5)),
    case("solve", in_float32(tg.solve), conditioned(3, 20), X),
    case("custom op on Float32 tensors", in_float32(swish), X),
    case("near a kink", in_float32(tg.relu), [1e-3, -1e-3, 0.5]),
    # Later arithmetic in 64 bits hides that the values ever had 24.
    case("then Float64 ops", lambda x: tg.exp(0.3 * in_float32(tg.sin)(x)) * np.pi, X),
    case("one branch", lambda x: tg.cos(x) + 1e-3 * sine32(x), X),
    case("one input", lambda a, b: exp32(a) * tg.log(b), X, 1e-6 * POSITIVE),
    case("kernel", sine32, X),
    case("kernel at round inputs", exp32, [0.0, 1.0, -0.5]),
    case("kernel at tiny inputs", exp32, 1e-9 * X),
    case("kernel over decades", log32, [2e-9, 0.3, 5e8]),
    case("kernel with tiny output", lambda x: 1e-9 * exp32(x), X),
    case("kernel with an input offset", sine32, 1000 + np.array([0.25, 1.5, 2.75])),
    case("kernel with an output offset", lifted32, X),
    case("kernel with a hidden offset", hidden32, POSITIVE),
    case("offset after the kernel", lambda x: 1e6 + sine32(x), X),
    case("softmax kernel", softmax32, normal(2, 3)),
    case("long sum in a kernel", energy32, uniform(0.5, 1.5, 100)),
    case("complex kernel", cexp32, cnormal(2)),
    case("kernel in a network", network(sine32), X),
)

SUMS = group(
    "long sum",
    case("quadrature", lambda a: tg.mean(tg.exp(-a * TIMES**2)), 1.3),
    case("alternating", lambda a: tg.sum((a + TIMES) ** 2 * (-1.0) ** np.arange(TIMES.size)), 0.4),
    case("fit", lambda p: tg.sum((p[0] * TIMES + p[1] - 1e3 * np.sin(9e3 * TIMES)) ** 2), X[:2]),
    case("running total", lambda a: tg.cumsum(1e3 + a * TIMES)[-1], 0.7),
    case("in Float32", lambda a: in_float32(tg.sum)(tg.sin(a * TIMES)), 2.0),
    # Thousands of kinks lie near, each of them slight.
    case("absolute deviations", lambda a: tg.mean(tg.abs(a - TIMES)), 0.31234),
)


def implicit_kepler(tolerance):
    return kernel("kepler", kepler(tolerance), lambda g, m, y: g / (1 - 0.3 * np.cos(y)))


def bisect(x):
    """A cube root to within 2e-9: a staircase, whose backward is that of the exact root."""
    low, high = 0 * x, 0 * x + 2
    for _ in range(30):
        middle = (low + high) / 2
        above = middle**3 > x
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return low


def newton_root(x):
    return iterate(lambda y: (y + x / y) / 2, x * 0 + 1, 1e-9)


def jacobi(a, b):
    d = tg.diagonal(a)
    return iterate(lambda y: y + (b - a @ y) / d, b / d, 1e-8)


def sinkhorn(cost):
    def step(p):
        p = p / tg.sum(p, 0, keepdim=True)
        return p / tg.sum(p, 1, keepdim=True)

    return iterate(step, tg.exp(-cost), 1e-7)


def logistic_map(x):
    for _ in range(30):
        x = 3.9 * x * (1 - x)
    return x


def pendulum(angle, gravity):
    speed = 0 * angle
    for _ in range(60):
        speed = speed - 0.1 * gravity * tg.sin(angle)
        angle = angle + 0.1 * speed
    return angle, speed


SOLVERS = group(
    "iteration",
    case("implicit, to 1e-12", implicit_kepler(1e-12), POSITIVE),
    case("implicit, to 1e-6", implicit_kepler(1e-6), POSITIVE),
    case("bisection", kernel("cube_root", bisect, lambda g, x, y: g / (3 * y * y)), POSITIVE),
    case("unrolled Newton", newton_root, [0.01, 2.0, 900.0]),
    case("unrolled Jacobi", jacobi, 4 * np.eye(2) + normal(2, 2), X[:2]),
    case("unrolled Sinkhorn", sinkhorn, uniform(0, 1, 2, 3)),
    case("chaotic map", logistic_map, [0.31]),
    case("pendulum near the top", pendulum, 3.14, 9.81),
)

Z = cnormal(3)

COMPLEX = group(
    "complex",
    case("tiny", lambda z: 1 / z, 1e-9 * Z),
    case("huge", lambda z: product(z, z.conj() + 1e9), 1e9 * Z),
    case("modulus near zero", tg.abs, 1e-8 * Z),
    case("parts of unlike sizes", lambda z: z * z, [1e6 + 1e-6j, 1e-5 - 3j]),
    case("above the cut of log", tg.log, [-1 + 1e-7j]),
    case("below the cut of sqrt", tg.sqrt, [-4 - 3e-7j]),
    case("near a pole", lambda z: 1 / (z * z + 1), [1e-6 + 1.000001j]),
    case("fast phase of a real", lambda t: cexp(1e6j * t), X),
    case("offset", lambda z: cexp(z) + (1e8 - 1e8j), Z),
    case("real and complex inputs", lambda r, z: tg.real(z * tg.exp(1j * r)), X, 1e-7 * Z),
    case("solve", tg.solve, conditioned(2, 1e6) * (1 + 2j), cnormal(2)),
    case("circuit", circuit(tg.sin), Z),
)

M = normal(2, 3)

LAYOUTS = group(
    "layout",
    case("transposed", project, transposed(M), transposed(normal(3, 2))),
    case("every other, tiny", tg.log, every_other(1e-8 * POSITIVE)),
    case("flipped", lambda x: tg.cumsum(swish(x)), tg.flip(tg.tensor(X), 0)),
    # Elements that share memory are still separate inputs.
    case("broadcast", lambda x: shares(x * M), tg.broadcast_to(tg.tensor(X), (2, 3))),
    case("one tensor twice", lambda a, b: a * tg.exp(b), *[tg.tensor(X)] * 2),
    case("repeated indices", pick, 1e9 * M, np.array([1, 0, 1, 1])),
    case("an unused input", lambda a, b: 1e-8 * tg.sin(a), X, POSITIVE),
    case("an empty input", lambda a, b: tg.concat([a, b]) ** 2, np.zeros(0), X),
    case("an integer output", lambda x: (tg.max(x), tg.argmax(x)), 1e-8 * X),
    case("masked logits", lambda x: tg.softmax(x + np.array([0, -np.inf, 0]), 0), X),
)


def classifier(x, w1, w2):
    return tg.cross_entropy(tg.relu(x @ w1) @ w2, LABELS)


def attention(q, k, v):
    return tg.softmax(q @ k.T, -1) @ v


def recurrent(w, h):
    for _ in range(25):
        h = tg.tanh(w @ h)
    return h


def deep_sigmoid(x):
    for _ in range(14):
        x = tg.sigmoid(x)
    return x


def bias_before_norm(x, bias):
    """The bias has no effect, so both its gradient and its differences are rounding alone."""
    h = x + bias
    return (h - tg.mean(h, 0)) / tg.sqrt(tg.var(h, 0) + 1e-5)


NETWORKS = group(
    "network",
    case("classifier", classifier, normal(4, 2), normal(2, 4), normal(4, 3)),
    case("tiny weights", classifier, normal(4, 2), 1e-4 * normal(2, 4), 1e-4 * normal(4, 3)),
    case("raw features", classifier, 1e6 * normal(4, 2), 1e-6 * normal(2, 4), normal(4, 3)),
    case("sharp attention", attention, 6 * M, normal(3, 3), normal(3, 2)),
    case("vanishing recurrence", recurrent, 0.5 * conditioned(3, 2, symmetric=True), X),
    case("deep sigmoid", deep_sigmoid, X),
    case("bias before a norm", bias_before_norm, normal(3, 2), X[:2]),
    case("harmless hook", lambda x: 1e-7 * tg.sin(hooked(x, lambda g: g.clone())), X),
    case("network of custom ops", network(tg.sin), M),
    case("simulation of custom ops", simulation(tg.sin), M),
    case("objective of custom ops", objective(tg.sin), M),
)

LARGE = group(
    "large",
    case("mean over decades", lambda x: tg.mean(tg.log(x)), 10 ** uniform(-8, 8, 300)),
    case("loss with an offset", lambda x: 1e6 + tg.mean(x * x), normal(400)),
    case("many relus", lambda x: tg.sum(tg.relu(x)), 1e-4 * normal(500)),
    case("elementwise and tiny", lambda x: 1e-8 * tg.tanh(x), normal(15, 16)),
    case("slogdet", logdet, conditioned(15, 1e6)),
    case("classifier", classifier, normal(4, 10), normal(10, 16) / 3, normal(16, 3) / 4),
)

AWKWARD = [
    *SCALES,
    *MIXED,
    *OFFSETS,
    *EDGES,
    *POLES,
    *KINKS,
    *WAVES,
    *FLAT,
    *CANCELLATION,
    *MATRICES,
    *FLOAT32,
    *SUMS,
    *SOLVERS,
    *COMPLEX,
    *LAYOUTS,
    *NETWORKS,
    *LARGE,
]
