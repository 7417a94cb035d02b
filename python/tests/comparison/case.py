"""One call with both outcomes, and the questions that tell the known differences apart."""

import functools
import re
from dataclasses import dataclass

import numpy as np

from comparison import in_tapegrad
from comparison.draw import Array, Call
from comparison.outcome import TOLERANCES, Outcome, agree, all_finite


@dataclass
class Case:
    call: Call
    ours: Outcome
    theirs: Outcome

    @functools.cached_property
    def verdict(self):
        """That of finite differences on our gradient."""
        return in_tapegrad.finite_differences(self.call) if self.ours.gradients else None

    def says(self, pattern):
        errors = self.ours.error, self.theirs.error, self.theirs.gradient_error
        return any(re.search(pattern, error) for error in errors)

    def option(self, name):
        return self.call.options.get(name)

    def has(self, *dtypes):
        """Whether an array's dtype has one of these words in its name."""
        return any(word in array.dtype for array in self.call.arrays for word in dtypes)

    def mixes_dtypes(self):
        return len({array.dtype for array in self.call.arrays}) > 1

    def has_numbers(self):
        return any(isinstance(arg, (int, float)) for arg in self.call.args)

    def is_empty(self):
        return any(array.values.size == 0 for array in self.call.arrays + self.ours.outputs)

    def is_0d(self):
        return self.call.arrays[0].ndim == 0

    def is_not_finite(self):
        return not all_finite(self.call.arrays + self.ours.outputs)

    def has_zero(self):
        return any((array.values == 0).any() for array in self.call.arrays)

    def has_equal_operands(self):
        return np.equal(*(getattr(x, "values", x) for x in self.call.args)).any()

    def has_negative_index(self):
        indices = [array for array in self.call.arrays if array.dtype in ("int32", "int64")]
        return any((index.values < 0).any() for index in indices)

    def names_several_axes(self):
        return isinstance(self.call.args[1], tuple) and len(self.call.args[1]) > 1

    def multiplies_integer_batches(self):
        arrays = self.call.arrays
        return self.call.op == "matmul" and all(a.kind == "i" and a.ndim > 2 for a in arrays)

    def is_not_hermitian(self):
        a = self.call.arrays[0].values
        return not np.array_equal(a, a.conj().swapaxes(-1, -2))

    def touches_a_branch_cut(self):
        z = self.call.arrays[0].values * (1j if self.call.op == "asinh" else 1)
        return self.has("complex") and np.any((z.imag == 0) & (abs(z.real) > 1))

    def has_reduction(self, *names):
        return (self.option("reduce") or self.call.op).endswith(names)

    def keeps_an_extreme(self):
        return self.has_reduction("max", "min")

    def overwrites(self):
        assigns = self.option("reduce") in (None, "assign") and not self.option("accumulate")
        return assigns and self.option("overwrite") is not False

    def touches_a_bound(self):
        x, low, high = (arg.values if isinstance(arg, Array) else arg for arg in self.call.args)
        return np.any((x == low) | (x == high) | (low == high))

    def index_is_longer(self):
        x, index, _, axis = self.call.args
        return index.shape[axis] > x.shape[axis]

    def separates_arrays(self):
        """Whether a subscript has a slice or the like between two integers or arrays."""
        basic = (slice, type(None), type(...))
        pattern = "".join(":" if isinstance(item, basic) else "a" for item in self.call.args[1])
        return re.search("a:+a", pattern) is not None

    def reorders_beside_arrays(self):
        items = self.call.args[1]
        return any(isinstance(item, Array) for item in items) and any(
            item is None or (isinstance(item, slice) and (item.step or 1) < 0) for item in items
        )

    def agrees_as_float32(self):
        pairs = zip(self.ours.outputs, self.theirs.outputs, strict=True)
        return all(agree(a, b, TOLERANCES["float32"]) for a, b in pairs)
