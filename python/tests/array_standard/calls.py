"""A call or more of each function of the array API standard, written for any namespace `xp`."""

import numpy as np

REAL_UNARY = [
    "abs", "acos", "asin", "asinh", "atan", "atanh", "ceil", "conj", "cos", "cosh", "exp", "expm1",
    "floor", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10", "negative", "positive",
    "real", "reciprocal", "round", "sign", "signbit", "sin", "sinh", "sqrt", "square", "tan",
    "tanh", "trunc",
]  # fmt: skip
REAL_BINARY = [
    "add", "atan2", "copysign", "divide", "equal", "floor_divide", "greater", "greater_equal",
    "hypot", "less", "less_equal", "logaddexp", "maximum", "minimum", "multiply", "nextafter",
    "not_equal", "pow", "remainder", "subtract",
]  # fmt: skip
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<", "<=", ">", ">=", "==", "!="]
BITWISE = ["and", "or", "xor", "left_shift", "right_shift"]

CALLS = [
    *(f"xp.{name}(x)" for name in REAL_UNARY),
    *(f"xp.{name}({pair})" for name in REAL_BINARY for pair in ("x, v", "x, 0.25", "2.0, x")),
    *(f"xp.bitwise_{name}({pair})" for name in BITWISE for pair in ("i, i[0, :]", "i, 2")),
    *(f"xp.logical_{name}(x > 0.5, v < 0.5)" for name in BITWISE[:3]),
    *(
        f"({left} {op} {right})"
        for op in OPERATORS
        for left, right in (("x", "v"), ("2", "x"), ("x", "0.25"))
    ),
    *(
        f"({left} {op} {right})"
        for op in ("&", "|", "^", "<<", ">>")
        for left, right in (("i", "i"), ("3", "i"))
    ),
    "xp.acosh(x + 1)",
    "xp.bitwise_invert(i)",
    "xp.logical_not(x > 0.5)",
    "xp.imag(z)",
    "xp.real(z)",
    "xp.conj(z)",
    "xp.abs(z)",
    "xp.round(z * 9)",
    "xp.sign(z)",
    "(-x, +x, abs(z), ~i, m @ m, m.T, x.mT)",
    "xp.clip(x, 0.3, 0.6)",
    "xp.clip(x, max=v)",
    "xp.clip(x)",
    "xp.where(x > 0.5, x, v)",
    "xp.where(x > 0.5, 1.0, x)",
    # Subscripts.
    "x[1, ..., None, ::-2]",
    "x[x > 0.5]",
    "m[i, i[0, :]]",
    "tuple(v)",
    # Making arrays.
    "xp.arange(2, 11, 3)",
    "xp.arange(0.5, 2, 0.25, dtype=xp.float64)",
    "xp.eye(3, 4, k=-1, dtype=x.dtype)",
    "xp.asarray(x, dtype=xp.complex128)",
    "xp.from_dlpack(i)",
    "xp.empty((2, 0), dtype=xp.int8)",
    "xp.empty_like(x[:, :0, :])",
    "xp.zeros(3, dtype=xp.uint8)",
    "xp.zeros_like(x)",
    "xp.ones_like(z)",
    "xp.ones((2, 1), dtype=xp.bool)",
    "xp.full((2,), 7)",
    "xp.full_like(x, 1.5)",
    "xp.linspace(1, 2, 4, dtype=xp.float64)",
    "xp.linspace(1, 2j, 4, dtype=xp.complex128, endpoint=False)",
    "xp.meshgrid(v, m[0, :])",
    "xp.meshgrid(v, v[:2], v[:3], indexing='ij')",
    "xp.tril(x, k=1)",
    "xp.triu(x, k=-1)",
    "xp.astype(x * 9, xp.int16)",
    "xp.astype(x, xp.float64)",
    # Rearranging.
    "xp.broadcast_arrays(x, v)",
    "xp.broadcast_to(v, (2, 4))",
    "xp.concat((x, x), axis=-1)",
    "xp.concat([x, v], axis=None)",
    "xp.stack((v, v), axis=1)",
    "xp.unstack(x, axis=1)",
    "xp.expand_dims(m, axis=(0, -1))",
    "xp.squeeze(x[:1, ...], axis=0)",
    "xp.flip(x)",
    "xp.flip(x, axis=(0, 2))",
    "xp.moveaxis(x, (0, 1), (-1, 0))",
    "xp.permute_dims(x, (2, 0, 1))",
    "xp.reshape(x.mT, (-1, 4))",
    "xp.repeat(m, 2)",
    "xp.repeat(x, i[0, :], axis=1)",
    "xp.roll(x, 5)",
    "xp.roll(x, (1, -1), axis=(0, 2))",
    "xp.tile(m, (2, 1, 2))",
    "xp.take(v, i[0, :])",
    "xp.take(x, xp.astype(-i[1, :], xp.int8), axis=1)",
    "xp.take_along_axis(m, i, axis=0)",
    # Sorting, searching and sets.
    "xp.sort(x, axis=1, descending=True)",
    "xp.argsort(i, descending=True)",
    "xp.nonzero(i)",
    "xp.searchsorted(xp.sort(v), x)",
    "xp.searchsorted(v, 0.5, side='right', sorter=xp.argsort(v))",
    "xp.isin(i, i[0, :2])",
    "xp.isin(2, i)",
    "xp.sort(xp.unique_values(x))",
    "xp.unique_all(i)",
    "xp.unique_counts(i)",
    "xp.unique_inverse(x)",
    # Statistics.
    *(
        f"xp.{name}(x{options})"
        for name in (
            "all",
            "any",
            "count_nonzero",
            "max",
            "mean",
            "min",
            "prod",
            "std",
            "sum",
            "var",
        )
        for options in ("", ", axis=(0, -1), keepdims=True", ", axis=()")
    ),
    "xp.argmax(x)",
    "xp.argmin(x, axis=1, keepdims=True)",
    "xp.std(x, axis=1, correction=1)",
    "xp.var(x, correction=2.5)",
    "xp.sum(i * 50, dtype=xp.int8)",
    "xp.prod(xp.astype(i, xp.int8), axis=0)",
    "xp.cumulative_sum(v)",
    "xp.cumulative_sum(i, axis=0, dtype=xp.int16, include_initial=True)",
    "xp.cumulative_prod(x, axis=-2, include_initial=True)",
    "xp.diff(x, n=2, axis=1, prepend=x, append=x)",
    # Linear algebra. Factors are compared through what does not depend on their signs.
    *(
        f"{owner}.{call}"
        for owner in ("xp", "xp.linalg")
        for call in (
            "matmul(m, x)",
            "matrix_transpose(x)",
            "tensordot(m, x, axes=((1,), (1,)))",
            "vecdot(z, z + v)",
        )
    ),
    *(
        f"xp.linalg.{call}"
        for call in (
            "cholesky(s)",
            "cholesky(s, upper=True)",
            "cross(m, m.T, axis=-2)",
            "det(m)",
            "diagonal(x, offset=1)",
            "eigvalsh(s)",
            "inv(m)",
            "matrix_norm(x)",
            "matrix_norm(x, ord='nuc', keepdims=True)",
            "matrix_norm(x, ord=-1)",
            "matrix_power(s, -2)",
            "matrix_rank(x)",
            "matrix_rank(x, rtol=v[:2] / 2)",
            "outer(v, m[0, :])",
            "pinv(x)",
            "slogdet(m)",
            "solve(m, x)",
            "solve(m, v[:3])",
            "svdvals(x)",
            "trace(x, offset=-1)",
            "trace(i, dtype=xp.int8)",
            "vector_norm(z)",
            "vector_norm(x, axis=(0, 2), ord=-1.5)",
            "vector_norm(x, axis=1, ord=-xp.inf, keepdims=True)",
            "vector_norm(x, ord=0)",
        )
    ),
    "[xp.abs(each) for each in xp.linalg.eigh(s)]",
    "[xp.abs(each) for each in xp.linalg.qr(x)]",
    "[xp.abs(each) for each in xp.linalg.svd(x, full_matrices=False)]",
    "xp.sort(xp.real(xp.linalg.eigvals(m)))",
    "xp.sum(xp.abs(xp.linalg.eig(m).eigenvectors), axis=1)",
]


def floating_operands():
    draw = np.random.default_rng(0).uniform
    return [draw(0.1, 0.9, shape) for shape in ((2, 3, 4), (4,), (3, 3))]


def run(call, xp, x, v, m):
    """The arrays that a call gives, in a list."""
    names = {"xp": xp, "x": x, "v": v, "m": m, "s": m @ m.mT + xp.eye(3, dtype=m.dtype)}
    names |= {"z": x + 1j * v, "i": xp.asarray([[2, 0, 1], [1, 1, 0], [0, 2, 2]])}
    result = eval(call, names)
    return list(result) if isinstance(result, (tuple, list)) else [result]
