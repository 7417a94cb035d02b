"""Every known difference from a peer, once, with its reason.

An entry only names a difference. Our result must still be confirmed: see `compare.unconfirmed`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from comparison.case import Case
from comparison.outcome import same_values


@dataclass(frozen=True)
class Difference:
    reason: str
    peers: str
    aspects: str
    # Every op if empty. A name covers the op's in-place twin too.
    ops: str = ""
    when: Callable[[Case], object] = lambda case: True

    def explains(self, peer, aspect, case):
        return (
            peer in self.peers.split()
            and aspect in self.aspects.split(", ")
            and (not self.ops or case.call.op.removesuffix("_") in self.ops.split())
            and self.when(case)
        )


def saying(pattern):
    return lambda case: case.says(pattern)


ALL, FRAMEWORKS = "numpy torch paddle", "torch paddle"
REDUCTIONS = "sum mean prod max min argmax argmin all any logsumexp var stddev norm"
AVERAGE_POOLS = "avg_pool1d avg_pool2d adaptive_avg_pool2d"
WRITES = "setitem scatter index_copy index_fill index_put put_along_axis"
INDEXING = f"{WRITES} getitem index_add index_select gather gather_nd take_along_axis"

# fmt: off
DTYPES = [
    Difference("Promotion is PyTorch's: integers give float32 or int64, and widen no float",
               "numpy paddle", "dtype", "",
               lambda c: c.has("int", "bool") or c.mixes_dtypes()),
    Difference("square, all, any and bincount keep to their rule for every dtype",
               "torch", "dtype", "square all any bincount", lambda c: c.has("int", "bool")),
    Difference("As in NumPy, a sum in einsum keeps its dtype", "torch", "dtype", "einsum",
               lambda c: c.has("int", "bool")),
    Difference("Paddle's gradient is missing or wrong for complex diagonals and matrix powers",
               "paddle", "gradient", "einsum matrix_power", lambda c: c.has("complex")),
    Difference("The triangle that cholesky_solve does not read has no gradient",
               "paddle", "gradient", "cholesky_solve"),
    Difference("one_hot gives float32, as in Paddle", "torch", "dtype", "one_hot"),
    Difference("A mean, a blend or a norm of integers is fractional",
               FRAMEWORKS, "dtype, values", f"mean {AVERAGE_POOLS} interpolate var stddev norm",
               lambda c: c.has("int", "bool")),
    Difference("Softmax, attention and normalisation of integers give floats, even if empty",
               "torch", "dtype, peer refuses",
               "softmax log_softmax scaled_dot_product_attention layer_norm batch_norm group_norm "
               "cosine_similarity",
               lambda c: c.call.arrays[0].kind in "bi"),
    Difference("A variance and a log-determinant are real",
               "paddle", "dtype, values", "var stddev slogdet", lambda c: c.has("complex")),
    Difference("A median keeps a 16-bit or complex dtype", "paddle", "dtype, values", "median",
               lambda c: c.has("float16", "bfloat16", "complex")),
    Difference("Weights of bincount may be complex",
               ALL, "peer refuses, values", "bincount", lambda c: c.has("complex")),
    Difference("The peer lacks the op or its gradient for this dtype",
               ALL, "peer refuses, gradient", "",
               saying("is not registered|not implemented for|not supported|not support "
                      "|only support |unsupported in linalg|did not contain a loop"
                      "|Expected a floating point|could not infer output dtype"
                      "|Unsupported input type")),
    Difference("The peer does not promote these operands",
               FRAMEWORKS, "peer refuses, gradient", "",
               lambda c: c.says("same dtype|expected scalar type|isn't consistent|Type promotion"
                                "|does not match the type of data|input_is_complex"
                                "|mixed dtype")),
    Difference("Any operand may be a number, and a fill value or a bound may be a tensor",
               FRAMEWORKS, "peer refuses",
               "masked_fill fill clip bitwise_and bitwise_or bitwise_xor",
               saying("0-dimensional value|Scalar only supports|must be Tensor|for size 0"
                      "|must be int or float")),
    Difference("make_complex and nan_to_num take more dtypes", FRAMEWORKS, "peer refuses",
               "make_complex nan_to_num", lambda c: c.has("int", "bool", "float16", "complex")),
    Difference("Ops without a clear meaning for bool or complex numbers refuse them",
               ALL, "we refuse", "", saying(r"DTypeError.*got (Bool|Complex)")),
    Difference("A result must fit its destination", "numpy paddle", "we refuse",
               "add subtract multiply divide linspace", saying("cannot hold|does not fit")),
]

SHAPES = [
    Difference("An empty list of axes means none, as in NumPy",
               FRAMEWORKS, "values, peer refuses", f"{REDUCTIONS} squeeze",
               lambda c: c.call.args[1] == ()),
    Difference("isclose broadcasts", "paddle", "peer refuses", "isclose",
               saying("must have the same dim|must be equal")),
    Difference("Every reduction takes several axes", ALL, "peer refuses", "argmax argmin prod",
               Case.names_several_axes),
    Difference("The smallest magnitude of no elements is infinite", "numpy", "peer refuses", "norm",
               lambda c: c.is_empty() and c.option("ord") < 0),
    Difference("Paddle's median takes one axis, and its meshgrid's gradient two tensors or more",
               "paddle", "peer refuses, gradient", "median meshgrid",
               saying("axis should be none or an integer|Number of Inputs")),
    Difference("A diagonal may have any Int64 offset", "numpy paddle", "peer refuses",
               "tril triu", saying("too large to convert|exceeds int32")),
    Difference("As in NumPy, the triangle of a vector is that of the matrix with it as every row",
               FRAMEWORKS, "peer refuses", "tril triu", lambda c: c.call.args[0].ndim == 1),
    Difference("As in NumPy, several axes can be added at once", "torch", "peer refuses",
               "unsqueeze", Case.names_several_axes),
    Difference("Attention takes a mask beside is_causal, or with batch axes that only value has",
               "torch", "peer refuses", "scaled_dot_product_attention",
               saying("should not be set when is_causal|doesn't match the broadcast shape")),
    Difference("A 0-d tensor has no axis to reduce or move",
               ALL, "we refuse", f"{REDUCTIONS} squeeze flip swapaxes", Case.is_0d),
    Difference("sort and its kin keep a 0-d operand's shape, and cumsum makes it 1-D",
               ALL, "values, peer refuses", "sort argsort topk cumsum nonzero setitem", Case.is_0d),
    Difference("As in NumPy, split needs equal sections, and squeeze axes of size one",
               FRAMEWORKS, "we refuse", "split squeeze", saying("does not divide|of size 1 can")),
    Difference("Losses do not broadcast their target, and need a floating input",
               FRAMEWORKS, "we refuse", "mse_loss l1_loss smooth_l1_loss huber_loss",
               saying("need the same|needs a floating")),
    Difference("Per-channel operands must have one element a channel",
               FRAMEWORKS, "we refuse", "linear batch_norm", saying("it needs shape")),
    Difference("As in PyTorch, batch_norm cannot train on one value, nor a window lie in padding",
               "paddle", "we refuse", "batch_norm max_pool2d avg_pool2d",
               saying("more than one value|at most half")),
    Difference("As in PyTorch, max pools dilate, and output padding may be as large as a dilation",
               "paddle", "peer refuses", "max_pool1d max_pool2d conv_transpose1d conv_transpose2d",
               saying("argument 'dilation'|are inconsistent")),
    Difference("As in PyTorch, same padding heeds the dilation, and no window starts beyond x",
               "paddle", "values", "conv2d avg_pool2d",
               lambda c: c.option("padding") == "same" or c.option("ceil_mode")),
    Difference("As in NumPy, padding may be wider than the tensor, and a range may be empty",
               FRAMEWORKS, "peer refuses", "pad arange",
               saying("Padding size|more than once|in reflect mode|inconsistent with step")),
    Difference("As in NumPy, the axis of the vectors is each operand's own, and the rest broadcast",
               FRAMEWORKS, "peer refuses", "cross vecdot",
               lambda c: c.call.args[0].shape != c.call.args[1].shape),
    Difference("As in SciPy, a triangular solve takes a vector", FRAMEWORKS, "peer refuses",
               "solve_triangular cholesky_solve", lambda c: c.call.args[1].ndim == 1),
    Difference("einsum may sum a diagonal", "paddle", "peer refuses", "einsum",
               saying("reduce dim index")),
    Difference("Paddle needs more axes than the op does", "paddle", "peer refuses, gradient",
               "nll_loss index_put matmul solve setitem pad",
               saying("2 or more dimensions|rank greater than zero|arity|dimension must be in")),
]

INDICES = [
    Difference("Negative indices count from the end in every op",
               FRAMEWORKS, "peer refuses, values, gradient", INDEXING, Case.has_negative_index),
    Difference("Every index and size is checked; Paddle may read or write out of bounds",
               "paddle", "we refuse", f"{INDEXING} scatter_nd scatter_nd_add embedding clip",
               saying("IndexError|ShapeError")),
    Difference("Of duplicates in an overwrite only the last gets gradient, as only it is kept",
               FRAMEWORKS, "gradient", WRITES, Case.overwrites),
    Difference("With include_self off, x is no tie of amin or amax",
               FRAMEWORKS, "gradient", "put_along_axis",
               lambda c: c.option("reduce") in ("amin", "amax") and not c.option("include_self")),
    Difference("The index of put_along_axis broadcasts even if it is longer than x along the axis",
               "paddle", "values", "put_along_axis",
               Case.index_is_longer),
    Difference("As in NumPy, integers count as arrays when the result's axes are placed",
               FRAMEWORKS, "values, peer refuses", "getitem setitem", Case.separates_arrays),
    Difference("Slices may have negative steps", "torch", "peer refuses", "getitem setitem",
               saying("step must be greater than zero")),
    Difference("An index of depth 0 adds every slice to all of x",
               "paddle", "values, peer refuses", "scatter_nd scatter_nd_add",
               lambda c: any(a.shape[-1:] == (0,) for a in c.call.arrays)),
    Difference("A padding id gives zeros, as in Paddle", "torch", "values", "embedding",
               lambda c: c.option("padding_idx") is not None),
    Difference("Ties in topk keep their order", FRAMEWORKS, "values", "topk",
               lambda c: same_values(c.ours.outputs[:1], c.theirs.outputs[:1])),
    Difference("Indices are checked, even if nothing is written; take_along_dim wraps them round",
               "torch", "we refuse", "setitem take_along_axis", saying("IndexError")),
    Difference("Paddle crashes or errs on index arrays beside a negative step or a new axis",
               "paddle", "values, peer refuses, gradient", "getitem setitem",
               Case.reorders_beside_arrays),
    Difference("Paddle crashes when it assigns complex numbers through a mask beside an integer",
               "paddle", "peer refuses", "setitem",
               lambda c: c.says("crashed") and c.has("complex") and c.has("bool")),
    Difference("Paddle crashes in nll_loss when a class is ignored",
               "paddle", "peer refuses", "nll_loss",
               lambda c: c.says("crashed") and c.option("ignore_index") >= 0),
]

VALUES = [
    Difference("silu and gelu give their limits at infinity, and sign passes NaN on",
               FRAMEWORKS, "values", "silu gelu sign", Case.is_not_finite),
    Difference("NaN propagates, infinities give limits, and the mean of no losses is NaN",
               "paddle", "values",
               "relu clip argmax argmin max_pool2d log_sigmoid log_softmax sqrt put_along_axis "
               "cross_entropy nll_loss hypot logaddexp", Case.is_not_finite),
    Difference("PyTorch sets the sign of a NaN when it rounds one to bfloat16",
               "torch", "values", "signbit", lambda c: c.has("bfloat16") and c.is_not_finite()),
    Difference("cholesky factors the Hermitian part of a matrix, not its lower triangle",
               ALL, "values, peer refuses", "cholesky", Case.is_not_hermitian),
    Difference("Integers divided by zero are an error, not zero",
               "numpy", "we refuse", "floor_divide remainder", saying("divisor is zero")),
    Difference("As in PyTorch, a negative power of an integer rounds towards zero",
               "numpy", "peer refuses", "pow", saying("negative integer powers")),
    Difference("Fractional division of integers by zero gives infinity", "paddle", "peer refuses",
               "divide floor_divide",
               saying("Integer division by zero")),
    Difference("As in NumPy, an integer linspace rounds down", FRAMEWORKS, "values", "linspace",
               lambda c: "int" in c.call.args[3]),
    Difference("As in NumPy, clip's bounds may cross, and apply element by element",
               "paddle", "peer refuses, values, gradient", "clip",
               lambda c: c.says("max should be") or len(c.call.arrays) > 1),
    Difference("Label smoothing is PyTorch's; Paddle weighs, ignores and shapes it otherwise",
               "paddle", "values", "cross_entropy", lambda c: c.option("label_smoothing")),
    Difference("Probabilities are PyTorch's; Paddle weighs whole samples, and assumes a sum of 1",
               "paddle", "values, peer refuses, gradient, missing gradient", "cross_entropy",
               lambda c: c.call.args[1].kind == "f"),
    Difference("Paddle's layer_norm takes no eps above 0.001", "paddle", "peer refuses",
               "layer_norm", saying("'epsilon' in Op")),
    Difference("Paddle's product of integers errs or crashes where both batches are broadcast",
               "paddle", "values, peer refuses", "matmul", Case.multiplies_integer_batches),
    Difference("Paddle rounds some options and complex128 values to float32",
               "paddle", "values", "elu norm exp sigmoid var stddev",
               Case.agrees_as_float32),
]

GRADIENTS = [
    Difference("Every floating operand gets a gradient", FRAMEWORKS, "gradient, missing gradient",
               "floor_divide remainder bincount masked_fill clip kl_div binary_cross_entropy "
               "binary_cross_entropy_with_logits nextafter lerp unique unique_all",
               lambda c: c.says("derivative for") or None in c.theirs.gradients),
    Difference("Paddle leaves the gradient of masked_fill's value zero or uninitialised",
               "paddle", "gradient", "masked_fill",
               lambda c: same_values(c.ours.gradients[:1], c.theirs.gradients[:1])),
    Difference("Paddle's gradient of a norm below order 1 is off in the 11th digit",
               "paddle", "gradient", "norm", lambda c: c.option("ord") < 1),
    Difference("On a branch cut there is no derivative, and either side's may be given",
               FRAMEWORKS, "gradient", "asin acos asinh", Case.touches_a_branch_cut),
    Difference("The peer's slope at the origin of hypot is NaN, and ours 0",
               FRAMEWORKS, "gradient", "hypot", lambda c: (c.ours.outputs[0].values == 0).any()),
    Difference("nextafter passes its gradient to the first operand, even if the two are equal",
               "torch", "gradient", "nextafter", Case.has_equal_operands),
    Difference("PyTorch's derivative of digamma is off in the 10th digit",
               "torch", "gradient", "digamma", lambda c: c.has("float64")),
    Difference("At a bound of clip, x keeps the gradient", "torch", "gradient", "clip",
               Case.touches_a_bound),
    Difference("At zero the gradient is PyTorch's: the left slope, or 0 instead of NaN",
               "paddle", "gradient", "leaky_relu atan2 norm stddev prod",
               lambda c: c.has_zero() or (c.ours.outputs[0].values == 0).any()),
    Difference("The peer's complex gradient disagrees with finite differences",
               FRAMEWORKS, "gradient", "cholesky pow prod sign slogdet norm acosh",
               lambda c: c.has("complex")),
    Difference("Paddle's gradient of an average is rounded to float32, or wrong beside padding",
               "paddle", "gradient", AVERAGE_POOLS,
               lambda c: c.has("float64") or c.option("padding") not in (None, 0, (0, 0))),
    Difference("A norm below eps is a constant, as finite differences find",
               "torch", "gradient", "cosine_similarity", lambda c: c.option("eps") > 1),
    Difference("PyTorch's float16 gradient of layer_norm loses digits",
               "torch", "gradient", "layer_norm", lambda c: c.has("float16")),
]

REDUCING = "send_u_recv send_ue_recv segment_max segment_min segment_mean"
GRAPHS = [
    Difference("As in put_along_axis, tied extremes share their gradient evenly",
               "paddle", "gradient", REDUCING, Case.keeps_an_extreme),
    Difference("As in put_along_axis, an extreme passes NaN on", "paddle", "values", REDUCING,
               lambda c: c.keeps_an_extreme() and c.is_not_finite()),
    Difference("As in put_along_axis, a mean of integers rounds down", "paddle", "values", REDUCING,
               lambda c: c.has_reduction("mean") and c.call.arrays[0].kind == "i"),
    Difference("A bag's ties share their gradient; PyTorch gives it to the first",
               "torch", "gradient", "embedding_bag", Case.keeps_an_extreme),
    Difference("A bag's extreme passes NaN on", "torch", "values", "embedding_bag",
               lambda c: c.keeps_an_extreme() and c.is_not_finite()),
    Difference("As in matmul, edge_dot keeps an integer dtype", "torch", "dtype, values",
               "edge_dot", lambda c: c.call.arrays[0].kind in "bi"),
    Difference("A bag's table may have any dtype", "torch", "peer refuses", "embedding_bag",
               saying("'weight' to have one of the following scalar types")),
]

DECOMPOSITIONS = [
    Difference("Integers and 16-bit floats are decomposed like any other matrix, even if empty",
               "torch", "dtype, peer refuses", "eigh eigvalsh eig eigvals pinv lstsq",
               lambda c: c.has("int", "bool", "float16")),
    Difference("A rank is int64", "numpy", "dtype", "lstsq"),
    Difference("PyTorch's lstsq gives its singular values no gradient",
               "torch", "gradient", "lstsq"),
    Difference("The gradient of pinv counts the singular values that rtol drops",
               "torch", "gradient", "pinv", lambda c: c.option("rtol")),
]

EMPTY = Difference("Empty operands follow the same rules as any other",
                   FRAMEWORKS, "we refuse, peer refuses, values, gradient", "", Case.is_empty)
# fmt: on

DIFFERENCES = DTYPES + SHAPES + INDICES + VALUES + GRADIENTS + GRAPHS + DECOMPOSITIONS + [EMPTY]
