"""What Python adds to the contractions, and the derivatives of det through every mode."""

import numpy as np
import pytest

import tapegrad as tg

A, B = np.arange(24.0).reshape(2, 3, 4), np.arange(36.0).reshape(3, 4, 3)


@pytest.mark.parametrize("axes", [0, 2, np.int64(2), (1, 0), ([1, -1], (2, 1)), [[], []]])
def test_tensordot_takes_numpys_axes(axes):
    assert tg.tensordot(A, B, axes=axes).tolist() == np.tensordot(A, B, axes).tolist()


def test_tensordot_refuses_other_axes():
    with pytest.raises(tg.ValueError, match="tensordot: axes has 3 items"):
        tg.tensordot(A, B, (0, 1, 2))
    with pytest.raises(tg.DTypeError, match="tensordot: axes"):
        tg.tensordot(A, B, 1.5)


def test_einsum_takes_arrays_lists_and_numbers():
    operands = A, [1, 2, 3], 0.1
    found = tg.einsum("bZa, Z,", *operands)
    assert found.dtype == tg.float64 and np.allclose(found, np.einsum("bZa, Z,", *operands), 1e-15)
    with pytest.raises(tg.DTypeError, match="einsum: subscripts"):
        tg.einsum(A, [0, 1, 2])
    with pytest.raises(tg.ValueError, match="position 1"):
        tg.einsum("ié", [1])


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
def test_every_mode_finds_the_hessian_of_a_singular_det(inner, outer):
    def gradient(a):
        return tg.jacobian(tg.det, a, mode=inner, create_graph=True)

    found = tg.jacobian(gradient, tg.tensor([[1.0, 2.0], [2.0, 4.0]]), mode=outer)
    assert np.allclose(found.reshape((4, 4)), np.diag([1, -1, -1, 1])[::-1], atol=1e-6)
