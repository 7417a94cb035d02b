"""Unpickles layers and Sequentials, converting those from before options were attributes."""

from __future__ import annotations

import inspect
from typing import Any

from tapegrad._core import default_generator


def convert_layer(layer: Any) -> None:
    """An old layer has its arguments in `_recipe`, after a name, or in `_options` beside `_op`."""
    attributes = vars(layer)
    if "_option_names" in attributes:
        return
    if "_recipe" in attributes:
        _construct(layer, attributes.pop("_recipe")[1:])
    elif "_op" in attributes and "_options" in attributes:
        del attributes["_op"]
        _construct(layer, attributes.pop("_options"))


def convert_sequential(sequential: Any) -> int:
    """An old Sequential ran the list `_layers`, whatever its numbered attributes held."""
    layers = vars(sequential).pop("_layers", [])
    vars(sequential).update({str(i): layer for i, layer in enumerate(layers)})
    return len(layers)


def restore(module: object, state: Any) -> None:
    """What pickle does by default. The state is a pair if a subclass has `__slots__`."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(module).update(attributes or {})
    for name, value in slots.items():
        setattr(module, name, value)


def _construct(layer: Any, arguments: tuple[Any, ...]) -> None:
    """Runs the built-in constructor for the options and roles, and keeps the stored tensors."""
    classes = type(layer).__mro__
    builtin: Any = next(cls for cls in classes if cls.__module__.startswith("tapegrad.nn."))
    names = list(inspect.signature(builtin.__init__).parameters)[1:]
    stored = {name: value for name, value in vars(layer).items() if name != "_tensor_roles"}
    random_state = default_generator().state()
    try:
        builtin.__init__(layer, **dict(zip(names, arguments, strict=False)))
    finally:
        default_generator().set_state(random_state)
    vars(layer).update(stored)
