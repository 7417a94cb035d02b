"""The decompositions of NumPy or PyTorch, with our order of eigenvalues and phases of vectors."""


def decompositions_in(xp):
    linalg = xp.linalg
    take = getattr(xp, "take_along_dim", None) or xp.take_along_axis

    def phases(vectors):
        """What makes the pivot of each column real and positive."""
        length = vectors.shape[-2]
        if vectors.shape[-1] == 0:
            return 1
        weights = 16 * length - xp.arange(length)[:, None]
        pivots = take(vectors, (abs(vectors) * weights).argmax(-2)[..., None, :], -2)
        return abs(pivots) / pivots

    def adjoint(x):
        return x.conj().swapaxes(-1, -2)

    def svd(a, full_matrices):
        u, s, vh = linalg.svd(a, full_matrices=full_matrices)
        turn = phases(adjoint(vh) if a.shape[-2] >= a.shape[-1] else u)
        return u * turn, s, adjoint(adjoint(vh) * turn)

    def of_triangle(function, a, upper):
        """PyTorch's gradient is that of a whole Hermitian matrix, so it gets one."""
        if xp.__name__ == "torch":
            a = a.triu() + a.triu(1).mH if upper else a.tril() + a.tril(-1).mH
        return function(a, "U" if upper else "L")

    def eigh(a, upper):
        values, vectors = of_triangle(linalg.eigh, a, upper)
        return values, vectors * phases(vectors)

    def ascending(values):
        first = values.imag.argsort(-1)
        return take(first, take(values.real, first, -1).argsort(stable=True), -1)

    def eigvals(a):
        values = linalg.eigvals(a) + 0j
        return take(values, ascending(values), -1)

    def eig(a):
        values, vectors = (part + 0j for part in linalg.eig(a))
        order = ascending(values)
        vectors = take(vectors, order[..., None, :], -1)
        return take(values, order, -1), vectors * phases(vectors)

    return {
        "qr": linalg.qr,
        "matrix_rank": linalg.matrix_rank,
        "svd": svd,
        "eigh": eigh,
        "eigvalsh": lambda a, upper: of_triangle(linalg.eigvalsh, a, upper),
        "eig": eig,
        "eigvals": eigvals,
    }
