"""The little that the Python benchmarks need to treat tapegrad and its peers alike."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Library:
    """The libraries are imported by name, so that a process holds only the one that it times."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = importlib.import_module(name)
        self.is_ours = name == "tapegrad"

    def set_threads(self, count: int) -> None:
        self.module.set_num_threads(count)

    def tensor(self, values: NDArray[Any], dtype: str = "", tracked: bool = False) -> Any:
        """A copy. `dtype` is for floating and complex values, and the others keep their own."""
        x = self.module.tensor(values)
        if dtype and values.dtype.kind in "fc":
            x = x.to(getattr(self.module, dtype))
        return x.requires_grad_() if tracked else x

    def numpy(self, x: Any) -> NDArray[Any]:
        if not isinstance(x, self.module.Tensor):
            return np.asarray(x)
        x = x.detach()
        if x.dtype in (self.module.float16, self.module.bfloat16):
            x = x.to(self.module.float32)
        return np.asarray(x.numpy() if self.is_ours else x.to_dense().numpy(force=True))

    def gradients(self, outputs: Sequence[Any], inputs: Sequence[Any], seeds: Sequence[Any]) -> Any:
        """Finished ones: torch.autograd.grad may give a seed expanded or transposed."""
        if self.is_ours:
            return self.module.grad(outputs, inputs, seeds, allow_unused=True)
        self.module.autograd.backward(outputs, seeds)
        found = [x.grad for x in inputs]
        for x in inputs:
            x.grad = None
        return found

    def lacks_own_memory(self, x: Any, seeds: Sequence[Any]) -> bool:
        """Whether a gradient is a view of a seed, or zeros without a storage. Ours never are."""
        if self.is_ours or x is None or x.is_sparse:
            return False
        storages = [seed.untyped_storage().data_ptr() for seed in seeds]
        return x.data_ptr() == 0 or x.untyped_storage().data_ptr() in storages


class JaxLibrary(Library):
    def __init__(self) -> None:
        super().__init__("jax")
        self.cores = sorted(os.sched_getaffinity(0))

    def set_threads(self, count: int) -> None:
        """JAX has no such setting. At its first op it starts a thread for each core it may use."""
        os.sched_setaffinity(0, self.cores[:count])

    def tensor(self, values: NDArray[Any], dtype: str = "", tracked: bool = False) -> Any:
        return self.module.numpy.array(values, dtype if values.dtype.kind == "f" else None)

    def numpy(self, x: Any) -> NDArray[Any]:
        return np.asarray(x)


def flattened(result: Any) -> list[Any]:
    if isinstance(result, (list, tuple)):
        return [x for item in result for x in flattened(item)]
    return [result]
