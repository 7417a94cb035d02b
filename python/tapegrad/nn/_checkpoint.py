"""Checkpoints, in the format that C++ programs read and write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tapegrad import _training
from tapegrad._core import load_safetensors
from tapegrad.nn._module import slots_to_load

if TYPE_CHECKING:
    from tapegrad.nn._module import Module
    from tapegrad.optim import Optimizer
    from tapegrad.typing import PathLike

__all__ = ["load_checkpoint", "save_checkpoint"]


def save_checkpoint(
    path: PathLike, model: Module, optimizer: Optimizer, counters: Mapping[str, int] | None = None
) -> None:
    """Writes the model, the optimizer, the default generator and the counters to one file."""
    _training.save_checkpoint(path, model._tensor_slots(), optimizer._native, dict(counters or {}))


def load_checkpoint(
    path: PathLike, model: Module, optimizer: Optimizer | None = None
) -> dict[str, int]:
    """Restores all of that, or the model alone, and returns the counters."""
    native = None if optimizer is None else optimizer._native
    slots = slots_to_load(model, lambda: {k.removeprefix("model.") for k in load_safetensors(path)})
    return _training.load_checkpoint(path, slots, native)
