"""Calls of the public ops that have no row in the op table, and everyday variants of some that do.

The source serves PyTorch too, unless its spellings follow.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from .call import SIZES, Call, Source, in_any_order, shape_alone, spread
from .operands import Operand

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "complex64", "complex128")
PLAIN = FLOATS[:1]

# A pair gives an axis at the cached size and at the large one.
Axis = int | tuple[int, int]
Sized = Callable[[int], Operand]
Rows = Iterator[list[Call]]
N = (100, 4000)


def of(*shape: Axis, **recipe: Any) -> Sized:
    return lambda size: Operand(
        tuple(n if isinstance(n, int) else n[size] for n in shape), **recipe
    )


X = of(N, 500)
TRANSPOSED = of(500, N, pattern="transposed")
TARGET = of(N, 500, role="constants")
SHARES = of(N, 500, low=0.01, high=0.99, role="constants")


def row(
    family: str,
    ours: str | Source,
    *in_torch: str | Source,
    on: dict[str, Sized] | None = None,
    dtypes: tuple[str, ...] = FLOATS,
    **options: Any,
) -> list[Call]:
    """The op is the first function that the source calls, and the default operand is `x`."""
    mine, *theirs = (Source(s) if isinstance(s, str) else s for s in (ours, *(in_torch or [ours])))
    title = options.pop("title", mine.expression)
    op = options.pop("op", None) or re.findall(r"(\w+)\(", title)[0]
    operands = [{name: sized(size) for name, sized in (on or {"x": X}).items()} for size in (0, 1)]
    return [
        Call(op, family, title, size, dtypes, tensors, mine, tuple(theirs), **options)
        for size, tensors in zip(SIZES, operands, strict=True)
    ]


def creation() -> Rows:
    def made(*sources: str, **options: Any) -> list[Call]:
        return row("creation", *sources, has_backward=False, **options)

    for name, value in [("empty", ""), ("zeros", ""), ("ones", ""), ("full", ", 2")]:
        check = {"digest": shape_alone} if name == "empty" else {}
        yield made(f"{name}(x.shape{value}, dtype=dtype)", dtypes=NUMBERS, **check)
        yield made(f"{name}_like(x{value})", dtypes=PLAIN, **check)
    yield made("eye(*x.shape, dtype=dtype)", dtypes=NUMBERS)
    yield made("arange(0, 1, 1 / x.numel(), dtype=dtype)")
    yield made("arange(x.numel())", dtypes=PLAIN)
    yield made("linspace(0, 1, x.numel(), dtype=dtype)")


def random() -> Rows:
    def drawn(*sources: str, **options: Any) -> list[Call]:
        return row("random", *sources, digest=spread, has_backward=False, **options)

    for name in ["rand", "randn"]:
        yield drawn(f"{name}(x.shape, dtype=dtype)")
        yield drawn(f"{name}_like(x)", dtypes=PLAIN)
    yield drawn("randint(0, 1000, x.shape)", dtypes=PLAIN)
    yield drawn("randint_like(x, 0, 1000)", dtypes=PLAIN)
    yield drawn("randperm(x.numel())", dtypes=PLAIN)
    yield drawn("bernoulli(x)", on={"x": SHARES})
    yield drawn("multinomial(x, 1)", on={"x": SHARES})
    yield drawn("multinomial(x, 100, True)", on={"x": SHARES})
    yield drawn("multinomial(x, 100)", on={"x": SHARES})
    yield row("random", "dropout(x, 0.1)", "F.dropout(x, 0.1)", digest=spread)
    attend = "scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1)"
    heads = dict.fromkeys("qkv", of(1, (4, 12), (64, 512), 64, low=0.5, high=1.5))
    yield row("attention", attend, f"F.{attend}", on=heads, digest=spread)
    for name in ["uniform_", "normal_", "zeros_", "ones_"]:
        yield drawn(f"{name}(x)", dtypes=PLAIN)
    for name in ["kaiming_normal_", "kaiming_uniform_", "xavier_normal_", "xavier_uniform_"]:
        yield drawn(f"{name}(x)", dtypes=PLAIN)
    yield drawn("constant_(x, 2)", dtypes=PLAIN)
    yield drawn("orthogonal_(x)", on={"x": of((64, 500), (64, 500))}, dtypes=PLAIN)


def losses() -> Rows:
    def loss(source: str, x: Sized, y: Sized) -> list[Call]:
        return row("losses", source, f"F.{source}", on={"x": x, "y": y})

    for name in ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"]:
        yield loss(f"{name}(x, y)", X, TARGET)
    yield loss("binary_cross_entropy(x, y)", of(N, 500, low=0.01, high=0.99), SHARES)
    yield loss("binary_cross_entropy_with_logits(x, y)", X, SHARES)
    yield loss("kl_div(x, y)", of(N, 500, high=0), SHARES)
    yield loss("kl_div(x, y, reduction='batchmean')", of(N, 500, high=0), SHARES)
    yield loss("nll_loss(x, y)", of(N, 500, high=0), of(N, low=0, high=499, role="indices"))


def layer(made: str, x: Sized, *in_torch: Source, **options: Any) -> list[Call]:
    ours = Source("layer(x)", f"layer = {made}")
    options = {"dtypes": PLAIN} | options
    return row("layers", ours, *in_torch, title=made, on={"x": x}, **options)


def layers() -> Rows:
    for name in ["ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid", "LogSigmoid", "Tanh"]:
        yield layer(f"{name}()", X)
    yield layer("Dropout(0.5)", X, digest=spread)
    yield layer("Linear(256, 256)", of((4, 16), (8, 128), 256))
    yield layer("Embedding(5000, 128)", of(N, 4, low=0, high=4999, role="indices"))
    yield layer("EmbeddingBag(5000, 128)", of(N, 20, low=0, high=4999, role="indices"))
    yield layer("LayerNorm(768)", of((64, 2560), 768))
    yield layer("RMSNorm(768)", of((64, 2560), 768))
    images = of((1, 10), 64, (28, 56), (28, 56))
    for made in ["Flatten()", "MaxPool2d(3, 2, 1)", "AvgPool2d(2)"]:
        yield layer(made, images)
    for made in ["BatchNorm2d(64)", "BatchNorm2d(64).eval()"]:
        yield layer(made, images)
    yield layer("BatchNorm1d(500)", X)
    yield layer("GroupNorm(8, 64)", images)
    yield layer("Conv2d(64, 64, 3, padding=1, groups=64)", images)
    yield layer("Conv2d(64, 128, 3, stride=2, padding=1)", images)
    yield layer("Conv2d(3, 64, 7, stride=2, padding=3)", of((1, 4), 3, (64, 224), (64, 224)))
    maps = of((1, 4), 64, (14, 56), (14, 56))
    for made in ["ConvTranspose2d(64, 32, 3, 2, 1, 1)", "Upsample(scale_factor=2)"]:
        yield layer(made, maps)
    yield layer("AdaptiveAvgPool2d(7)", images)
    signals = of((1, 4), 64, (800, 8000))
    for made in ["MaxPool1d(4)", "AvgPool1d(4, 2, 2)", "ConvTranspose1d(64, 32, 4, 2, 1)"]:
        yield layer(made, signals)
    yield layer("Conv1d(64, 64, 7, padding='same', dilation=3)", signals)
    sequences = of((16, 64), (4, 32), 128)
    for name in ["LSTM", "GRU"]:
        yield layer(f"{name}(128, 128)", sequences, dtypes=FLOATS)
        yield layer(f"{name}(32, 32, num_layers=2)", of((20, 400), 1, 32))
    made = "MultiheadAttention(256, 4, batch_first=True)"
    # Only in eval mode may PyTorch take its fused path.
    attend = Source("layer(x, x, x, need_weights=False)[0]", f"layer = {made}.eval()")
    yield layer(made, of((1, 8), (32, 128), 256), attend, dtypes=FLOATS)


def lbfgs(on: dict[str, Sized]) -> list[Call]:
    """Ten iterations from a fresh start, on a weighted sum of squares.

    The scale suits the first trial step, so that the two line searches take the same path.
    """
    make = "parameters = [(x / count).requires_grad_() for x in original]"
    closure = """
count = 8 * p0.shape[0] * p0.shape[1]
weights = [(x * x + 1) * count for x in original]
def closure():
    optimizer.zero_grad()
    first, *others = [(w * (x * x)).sum() for w, x in zip(weights, parameters)]
    for term in others: first = first + term
    first.backward()
    return first"""
    options = "max_iter=10, max_eval=50, tolerance_change=0, line_search_fn='strong_wolfe'"
    return row(
        "optimizers",
        Source("[optimizer.step(closure), parameters][1]", closure),
        title="LBFGS(p, max_iter=10).step(closure)",
        before=f"{make}\noptimizer = LBFGS(parameters, {options})",
        on=on,
        dtypes=("float32", "float64"),
        has_backward=False,
    )


def optimizers() -> Rows:
    """On eight parameters, whose gradients are each other's first values."""
    on = {f"p{place}": of((25, 1000), 250) for place in range(8)}
    make = "parameters = [x.clone().requires_grad_() for x in original]"
    fill = "for x, first in zip(parameters, original[::-1]): x.grad = first.clone()"
    options: dict[str, Any] = {"on": on, "has_backward": False}
    for name, more in [("SGD", ""), ("SGD", ", 0.9"), ("Adam", ""), ("AdamW", ""), ("Adagrad", "")]:
        sources = [
            Source(
                "optimizer.step() or parameters",
                f"{make}\n{fill}\noptimizer = {name}(parameters, 0.1{more}{way})",
            )
            for way in ["", ", fused=True", ", foreach=True"]
        ]
        yield row("optimizers", *sources, title=f"{name}(p, 0.1{more}).step()", **options)
    yield lbfgs(on)
    for name in ["clip_grad_norm_", "clip_grad_value_"]:
        sources = [
            Source(f"({name}(parameters, 1{way}), parameters[0].grad)[1]", make)
            for way in ["", "", ", foreach=True"]
        ]
        yield row("optimizers", *sources, title=f"{name}(p, 1)", before=fill, **options)


def variants() -> Rows:
    def plain(family: str, *sources: str, **options: Any) -> list[Call]:
        return row(family, *sources, dtypes=PLAIN, **options)

    same = {"x": X, "y": X}
    for name, theirs in [("allclose", "allclose"), ("array_equal", "equal")]:
        ours, peer = (Source(f"{f}(x, y)", "y = x.clone()") for f in (name, theirs))
        yield row("maths", ours, peer, has_backward=False)
    gate = "x * sigmoid(y) + tanh(x)"
    fused = Source("f(x, y)", f"f = fuse(lambda x, y: {gate})")
    yield row("maths", fused, gate, on=same, title=f"fuse({gate})")
    for other in [of(500), of(N, 1), TRANSPOSED]:
        yield plain("maths", "multiply(x, y)", on={"x": X, "y": other})
    yield plain("maths", "add(x, y)", on={"x": of((16_000, 600_000), 3), "y": of(3)})
    yield plain("maths", "add(x[:, 1:], y[:, :-1])", on=same)
    yield plain("maths", "exp(x)", on={"x": TRANSPOSED})
    yield plain("maths", "exp(x[:, ::2])")
    yield plain("maths", "tanh(x)", on={"x": of(N, 500, low=1e-21, high=1e-20)}, title="tanh(tiny)")
    for name in ["bfloat16", "float16", "float64"]:
        yield plain("views", f"x.to({name})")
    yield row("views", "x.to(float32)", dtypes=FLOATS[1:])
    yield row("views", "x.T.contiguous()", dtypes=NUMBERS)
    heads = {"x": of((1, 20), (64, 128), 12, 64)}
    yield plain("views", "x.swapaxes(1, 2).contiguous()", op="contiguous", on=heads)
    images = {"x": of((1, 10), 64, (28, 56), (28, 56))}
    permuted = (f"x.{name}((0, 2, 3, 1)).contiguous()" for name in ("transpose", "permute"))
    yield plain("views", *permuted, op="contiguous", on=images)
    yield plain("views", "x.flip((1,)).contiguous()")
    yield plain("indexing", "x[::2, 1:-1].contiguous()", op="getitem")
    yield plain("arrays", "concat([x[:, :3], y[:, :5]], 1)", on=same)
    for axis in ["None", "0", "-1"]:
        yield plain("reductions", f"var(x, {axis})", f"var(x, {axis}, correction=0)")
    yield plain("reductions", "norm(x)", "linalg.vector_norm(x)")
    yield plain("reductions", "logsumexp(x, -1)")
    yield plain("reductions", "sum(x, -1)", on={"x": of((5000, 200_000), 10)})
    yield plain("reductions", "sum(x, 0)", on={"x": of((5000, 200_000), 10)})
    yield plain("reductions", "mean(x, (0, 2, 3))", on=images)
    yield plain(
        "sorting", "sort(x)", "sort(x)[0]", on={"x": of((10_000, 500_000))}, digest=in_any_order
    )
    yield plain("sorting", "topk(x, 50)[0]", on={"x": of((1, 40), 50_000)}, digest=in_any_order)
    square = of((128, 768), (128, 768))
    yield plain("linalg", "matmul(x.T, y.T)", on={"x": square, "y": square})
    definite = {"x": of((64, 500), (64, 500), low=-1, high=1, pattern="positive definite")}
    hermitian = "cholesky(x + x.conj().T)", "linalg.cholesky(x + x.mH)"
    yield row("linalg", *hermitian, on=definite, dtypes=NUMBERS[-2:])


def written_calls() -> Rows:
    """Each call, at its sizes."""
    for rows in (creation, random, losses, layers, optimizers, variants):
        yield from rows()
