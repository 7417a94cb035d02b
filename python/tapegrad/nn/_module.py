"""The tree of parameters, buffers and child modules."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tapegrad import _training, errors
from tapegrad._core import Tensor
from tapegrad.nn import _old_pickles

if TYPE_CHECKING:
    from tapegrad.typing import DTypeLike, TensorLike

__all__ = ["Module", "Sequential"]

_Self = TypeVar("_Self", bound="Module")


class TensorSlot(NamedTuple):
    """One place in a tree that holds a parameter or a buffer."""

    name: str
    is_parameter: bool
    tensor: Tensor


class Module:
    """Subclass this and define `forward`.

    A module that is assigned to an attribute becomes a child, and a leaf tensor that requires grad
    becomes a parameter.
    """

    training = True

    def __setattr__(self, name: str, value: Any) -> None:
        is_trainable = isinstance(value, Tensor) and value.requires_grad and value.is_leaf
        if is_trainable and name not in _roles(self):
            set_role(self, name, "parameter")
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def register_parameter(self, name: str, value: Tensor) -> Tensor:
        """Makes the leaf `value` require grad, and adds it as the attribute `name`."""
        if not value.is_leaf:
            raise errors.AutogradError(f"register_parameter: {name} is no leaf; pass its detach()")
        set_role(self, name, "parameter")
        setattr(self, name, value.requires_grad_())
        return value

    def register_buffer(self, name: str, value: Tensor) -> Tensor:
        """Adds state that is saved but not trained."""
        set_role(self, name, "buffer")
        setattr(self, name, value)
        return value

    def register_module(self, name: str, child: _Self) -> _Self:
        """Adds a child under a name chosen at run time."""
        setattr(self, name, child)
        return child

    def named_children(self) -> list[tuple[str, Module]]:
        """The modules directly in this one."""
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """The parameters of this module and of all below it. A tied one is listed once."""
        return [(slot.name, slot.tensor) for slot in _distinct_slots(self) if slot.is_parameter]

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """The same for buffers."""
        return [(slot.name, slot.tensor) for slot in _distinct_slots(self) if not slot.is_parameter]

    def parameters(self) -> list[Tensor]:
        """`named_parameters` without the names."""
        return [parameter for _, parameter in self.named_parameters()]

    def train(self: _Self, on: bool = True) -> _Self:
        """Sets the mode of this module and of all below it. Modules start in training mode."""
        self.training = on
        for _, child in self.named_children():
            child.train(on)
        return self

    def eval(self: _Self) -> _Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Drops the gradient of every parameter."""
        for parameter in self.parameters():
            parameter.zero_grad()

    def requires_grad_(self: _Self, on: bool = True) -> _Self:
        """Freezes or unfreezes every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(on)
        return self

    def to(self: _Self, dtype: DTypeLike) -> _Self:
        """Converts the floating and complex parameters and buffers, and drops their gradients."""
        _training.to(self._tensor_slots(), dtype)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """Every parameter and buffer, detached, under its dotted name. The memory is shared."""
        slots = sorted(self._tensor_slots(), key=lambda slot: slot.name)
        return {slot.name: slot.tensor.detach() for slot in slots}

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Copies `state` in. A mismatch raises a ValueError that names every entry at fault."""
        _training.load_state_dict(slots_to_load(self, lambda: state), state)

    def _tensor_slots(self, prefix: str = "") -> list[TensorSlot]:
        """Every slot, in PyTorch's order: a module's own before those of its children."""
        roles = _roles(self)
        own, below = [], []
        for name, value in vars(self).items():
            if isinstance(value, Module):
                below += value._tensor_slots(f"{prefix}{name}.")
                _check_name("module", name)
            elif isinstance(value, Tensor) and name in roles:
                _check_name(roles[name], name)
                own.append(TensorSlot(prefix + name, roles[name] == "parameter", value))
        return own + below


def _roles(module: Module) -> Mapping[str, str]:
    """Maps the names of attributes to "parameter" or "buffer"."""
    roles: Mapping[str, str] = vars(module).get("_tensor_roles", {})
    return roles


def set_role(module: Module, name: str, role: str) -> None:
    vars(module).setdefault("_tensor_roles", {})[name] = role


def slots_to_load(module: Module, names: Callable[[], object]) -> list[TensorSlot]:
    """Older files lack the buffers that were added to a built-in layer, and must still load."""
    slots = module._tensor_slots()
    added = [slot.name for slot in slots if not slot.is_parameter and _is_added(module, slot.name)]
    stored = names() if added else ()
    if not isinstance(stored, Container):
        return slots
    if missing := [name for name in added if name not in stored]:
        message = f"the state lacks {', '.join(missing)}, whose values stay as they are"
        warnings.warn(f"{message}; save it again to include them", stacklevel=3)
    return [slot for slot in slots if slot.name not in missing]


def _is_added(module: Module, path: str) -> bool:
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, module)
    return name not in vars(owner).get("_slot_names", [name])


def _check_name(kind: str, name: str) -> None:
    if not name or "." in name:
        raise errors.ValueError(
            f"register_{kind}: the name is '{name}'; it needs at least one character and no dot"
        )


def _distinct_slots(module: Module) -> list[TensorSlot]:
    """The first slot of each tensor. Two Python objects may be handles to one tensor."""
    first: dict[int, TensorSlot] = {}
    for slot in module._tensor_slots():
        first.setdefault(_training.tensor_id(slot.tensor), slot)
    return list(first.values())


class Sequential(Module):
    """Applies layers in turn. They are named "0", "1" and so on."""

    def __init__(self, *layers: Module) -> None:
        self._layer_count = 0
        for layer in layers:
            self.append(layer)

    def append(self, layer: _Self) -> _Self:
        """Adds a layer at the end, and returns it."""
        if not isinstance(layer, Module):
            raise errors.DTypeError(f"Sequential: got a {type(layer).__name__}; it needs a Module")
        self.register_module(str(self._layer_count), layer)
        self._layer_count += 1
        return layer

    def __len__(self) -> int:
        return self._layer_count

    def __iter__(self) -> Iterator[Module]:
        return iter(_layers_of(self))

    def __getitem__(self, position: int) -> Module:
        chosen = range(self._layer_count)[position]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        layer: Module = getattr(self, str(chosen))
        return layer

    def forward(self, x: Any) -> Any:
        for layer in _layers_of(self):
            x = layer(x)
        return x

    def __setstate__(self, state: Any) -> None:
        _old_pickles.restore(self, state)
        if "_layer_count" not in vars(self):
            self._layer_count = _old_pickles.convert_sequential(self)

    @functools.cached_property
    def _layer_count(self) -> int:
        """For an old pickle that a subclass's own `__setstate__` restored."""
        return _old_pickles.convert_sequential(self)


def _layers_of(sequential: Sequential) -> list[Module]:
    return [getattr(sequential, str(i)) for i in range(sequential._layer_count)]
