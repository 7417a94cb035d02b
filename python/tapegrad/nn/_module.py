"""The tree of parameters, buffers and child modules."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tapegrad import _training, errors
from tapegrad._core import Tensor

if TYPE_CHECKING:
    from tapegrad.typing import DTypeLike, TensorLike

__all__ = ["Module", "Sequential"]

_Self = TypeVar("_Self", bound="Module")


class Module:
    """Subclass this and define `forward`.

    A module that is assigned to an attribute becomes a child, and a leaf tensor that requires grad
    becomes a parameter.
    """

    training = True

    @property
    def _roles(self) -> dict[str, str]:
        """Maps the names of attributes to "parameter" or "buffer"."""
        roles: dict[str, str] = vars(self).setdefault("_tensor_roles", {})
        return roles

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
            self._roles.setdefault(name, "parameter")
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
        self._roles[name] = "parameter"
        setattr(self, name, value.requires_grad_())
        return value

    def register_buffer(self, name: str, value: Tensor) -> Tensor:
        """Adds state that is saved but not trained."""
        self._roles[name] = "buffer"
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
        return self._as_attributes(self._native_tree().named_parameters())

    def named_buffers(self) -> list[tuple[str, Tensor]]:
        """The same for buffers."""
        return self._as_attributes(self._native_tree().named_buffers())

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
        """Freezes or thaws every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(on)
        return self

    def to(self: _Self, dtype: DTypeLike) -> _Self:
        """Converts the floating and complex parameters and buffers, and drops their gradients."""
        self._native_tree().to(dtype)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """Every parameter and buffer, detached, under its dotted name. The memory is shared."""
        return self._native_tree().state_dict()

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Copies `state` in. A mismatch raises a ValueError that names every entry at fault."""
        self._native_tree().load_state_dict(state)

    def _as_attributes(self, named: list[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
        """The very objects that the attributes hold, so that they can be keys of a dictionary."""
        return [(name, operator.attrgetter(name)(self)) for name, _ in named]

    def _native_tree(self) -> _training.NativeModule:
        """A C++ module over the same tensors. It is made anew, since attributes may change."""
        tree = _training.empty_module()
        for name, value in vars(self).items():
            if isinstance(value, Module):
                tree.add_child(name, value._native_tree())
            elif isinstance(value, Tensor) and name in vars(self).get("_tensor_roles", ()):
                tree.add_tensor(name, value, self._roles[name] == "parameter")
        return tree


class Sequential(Module):
    """Applies layers in turn. They are named "0", "1" and so on."""

    def __init__(self, *layers: Module) -> None:
        self._layers: list[Module] = []
        for layer in layers:
            self.append(layer)

    def append(self, layer: _Self) -> _Self:
        """Adds a layer at the end, and returns it."""
        if not isinstance(layer, Module):
            raise errors.DTypeError(f"Sequential: got a {type(layer).__name__}; it needs a Module")
        self._layers.append(self.register_module(str(len(self)), layer))
        return layer

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers)

    def __getitem__(self, position: int) -> Module:
        return self._layers[position]

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x
