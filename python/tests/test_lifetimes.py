"""Objects that are freed in long chains, or were never constructed."""

import pytest


@pytest.mark.parametrize(
    "link",
    [
        "tg.from_dlpack(x.numpy())",
        "tg.from_dlpack(x.__dlpack__())",
        "tg.from_dlpack(np.from_dlpack(x)[::-1]).flip()",
        "hooked(x)",
    ],
)
def test_a_long_chain_of_owners_is_freed(run_python, link):
    run_python(f"""
        import numpy as np
        import tapegrad as tg

        def hooked(x):
            y = tg.ones(2, requires_grad=True)
            y.register_hook(lambda gradient: x)
            return y

        x = tg.ones(2)
        for _ in range(100_000):
            x = {link}
        del x
        assert tg.memory_stats().live_bytes == 0
    """)


def test_an_object_that_was_never_constructed_is_an_error(run_python):
    run_python("""
        import inspect
        import tapegrad as tg
        from tapegrad import _training

        def fails(function, *arguments):
            try:
                function(*arguments)
            except (TypeError, RuntimeError):
                return True
            return False

        classes = [c for m in (tg._core, _training) for c in vars(m).values() if inspect.isclass(c)]
        assert len(classes) >= 6
        for cls in classes:
            for name, member in vars(cls).items():
                function = getattr(member, "fget", member)
                if hasattr(function, "__nb_signature__") and name != "__init__":
                    for count in range(4):
                        assert fails(function, cls.__new__(cls), *[1] * count), (cls, name)
        empty = tg.Tensor.__new__(tg.Tensor)
        for function in tg.exp, tg.tensor, tg.from_dlpack, tg.ones(1).__getitem__, tg.optim.SGD:
            assert fails(function, empty) and fails(function, [empty])
        assert fails(tg.rand, 1, None, tg.Generator.__new__(tg.Generator))
    """)
