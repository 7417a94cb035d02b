"""How the built-in layers keep their tensors and options.

The helpers are functions rather than methods, so that no name in a user's subclass hides them.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tapegrad import errors
from tapegrad._call_site import warn
from tapegrad._core import Tensor
from tapegrad.nn import _old_pickles
from tapegrad.nn._module import Module, set_role

# Note [Options that a subclass hides]
# A subclass may use an option's name for something of its own: a causal convolution often passes
# padding=0 and sets `self.padding` to what it pads by itself. So if the subclass's body or
# constructor gives such a name another value, the attribute belongs to the subclass, and the layer
# keeps the option that it was given in `_hidden_options`.


class Layer(Module):
    """A module whose constructor calls `set_options` and `set_tensors`."""

    _slot_names: tuple[str, ...] = ()
    _option_names: tuple[str, ...] = ()
    # The options that older pickles lack, with their defaults.
    _later_options: tuple[tuple[str, Any], ...] = ()

    def __init__(self) -> None:
        set_options(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._slot_names and not (value is None or isinstance(value, Tensor)):
            raise errors.DTypeError(
                f"{type(self).__name__}: {name} got a value of type {type(value).__name__}; "
                "it needs a Tensor or None"
            )
        if name in self._option_names and _is_in_constructor(self):
            [option] = get_options(self, name)
            if name not in self._hidden_options and not _is_same(option, value):
                warn(
                    f"{type(self).__name__}: the constructor sets {name} after super().__init__, "
                    f"but the built-in forward keeps {option!r}; pass the value to "
                    "super().__init__, or give an attribute of your own another name"
                )
                _hide(self, name, option)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: Any) -> None:
        _old_pickles.restore(self, state)
        _old_pickles.convert_layer(self)
        _add_later_options(self)

    @functools.cached_property
    def _hidden_options(self) -> Mapping[str, Any]:
        """Its first use converts an old pickle that a subclass's own `__setstate__` restored."""
        _old_pickles.convert_layer(self)
        hidden: Mapping[str, Any] = vars(self).get("_hidden_options", {})
        return hidden


def set_tensors(
    layer: Layer,
    tensors: Mapping[str, Tensor],
    parameters: Iterable[str],
    buffers: Iterable[str] = (),
) -> None:
    """Registers these names in order. One that `tensors` lacks is None until it is assigned."""
    roles = dict.fromkeys(parameters, "parameter") | dict.fromkeys(buffers, "buffer")
    for name, role in roles.items():
        set_role(layer, name, role)
        vars(layer).pop(name, None)
        vars(layer)[name] = tensors.get(name)
    vars(layer)["_slot_names"] = tuple(roles)


def set_options(layer: Layer, **options: Any) -> list[Any]:
    """Makes the options attributes, and returns their values in order."""
    options = {name: _snapshot(value) for name, value in options.items()}
    for name, option in options.items():
        if name in vars(layer) and name not in layer._option_names:
            if not _is_same(option, vars(layer)[name]):
                _hide(layer, name, option)
        elif hasattr(type(layer), name) or name in layer._hidden_options:
            _hide(layer, name, option)
        else:
            vars(layer)[name] = option
    vars(layer)["_option_names"] = tuple(options)
    return list(options.values())


def get_options(layer: Layer, *names: str) -> list[Any]:
    """The values for this call. See Note [Options that a subclass hides]."""
    hidden = layer._hidden_options
    try:
        return [hidden[name] if name in hidden else getattr(layer, name) for name in names]
    except AttributeError:
        # A subclass's own `__setstate__` may have restored an older pickle.
        if not _add_later_options(layer):
            raise
    return get_options(layer, *names)


def _add_later_options(layer: Layer) -> bool:
    """Returns whether any was missing."""
    known = layer._option_names
    missing = {name: default for name, default in layer._later_options if name not in known}
    if missing:
        set_options(layer, **missing)
        vars(layer)["_option_names"] = (*known, *missing)
    return bool(missing)


def _snapshot(value: Any) -> Any:
    """The caller may go on to change a list or an array of sizes, and an iterator is read once."""
    if isinstance(value, Iterator):
        return tuple(value)
    return value.copy() if hasattr(value, "copy") else value


def _hide(layer: Layer, name: str, option: Any) -> None:
    vars(layer)["_hidden_options"] = {**layer._hidden_options, name: option}


def _is_same(option: Any, value: Any) -> bool:
    # By repr, since == on an array or a tensor gives no bool.
    return type(value) is type(option) and repr(value) == repr(option)


def _is_in_constructor(layer: Layer) -> bool:
    """Looks at the stack: a metaclass could tell, but would clash with that of a user's mixin."""
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        is_constructor = code.co_name == "__init__" and code.co_argcount > 0
        if is_constructor and frame.f_locals.get(code.co_varnames[0]) is layer:
            return True
        frame = frame.f_back
    return False
