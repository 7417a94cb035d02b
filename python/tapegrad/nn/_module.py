"""The tree of parameters, buffers and child modules."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tapegrad import _training, errors
from tapegrad._core import NpzReader, SafetensorsReader, Tensor
from tapegrad._results import LoadResult

if TYPE_CHECKING:
    from tapegrad.typing import DTypeLike, TensorLike

__all__ = ["Module"]

_Self = TypeVar("_Self", bound="Module")
_READERS = (SafetensorsReader, NpzReader)


class TensorSlot(NamedTuple):
    """One place in a tree that holds a parameter or a buffer."""

    name: str
    is_parameter: bool
    tensor: Tensor
    is_saved: bool = True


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

    def register_buffer(self, name: str, value: Tensor, persistent: bool = True) -> Tensor:
        """Adds state that is not trained. It is saved unless `persistent` is false."""
        set_role(self, name, "buffer" if persistent else "unsaved buffer")
        setattr(self, name, value)
        return value

    def register_module(self, name: str, child: _Self) -> _Self:
        """Adds a child under a name chosen at run time."""
        setattr(self, name, child)
        return child

    def add_module(self, name: str, child: Module) -> None:
        """Adds a child, or replaces the one of that name. A `Sequential` runs it last."""
        _check_name("add_module", name)
        if hasattr(self, name) and not isinstance(getattr(self, name), Module | None):
            raise errors.ValueError(f"add_module: the name '{name}' is taken; choose another")
        self.register_module(name, checked_child("add_module", self, child))

    def get_submodule(self, path: str) -> Module:
        """The module at a dotted path such as "blocks.0.mlp"."""
        return _descendant("get_submodule", self, path.split(".") if path else [])

    def replace_module(self, path: str, child: _Self) -> _Self:
        """Puts `child` in the place of the module at a dotted path."""
        *parents, name = path.split(".")
        _descendant("replace_module", self, [*parents, name])
        parent = _descendant("replace_module", self, parents)
        setattr(parent, name, checked_child("replace_module", parent, child))
        return child

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, whose name is empty, and all below it. A shared one is listed once."""
        first: dict[int, tuple[str, Module]] = {}
        waiting: list[tuple[str, Module]] = [("", self)]
        while waiting:
            path, module = waiting.pop()
            if id(module) not in first:
                first[id(module)] = path, module
                prefix = f"{path}." if path else ""
                waiting += [(prefix + name, child) for name, child in module.named_children()][::-1]
        return list(first.values())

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
        """Every parameter and persistent buffer, detached, by name. The memory is shared."""
        slots = sorted(self._tensor_slots(), key=lambda slot: slot.name)
        return {slot.name: slot.tensor.detach() for slot in slots if slot.is_saved}

    def load_state_dict(
        self,
        state: Mapping[str, TensorLike] | SafetensorsReader | NpzReader,
        strict: bool = True,
        prefix: str = "",
    ) -> LoadResult:
        """Copies `state` in. A mismatch raises a ValueError that names every entry at fault.

        Without `strict`, names may be missing or unexpected, and the result lists them. `prefix` is
        removed from each of the state's names that starts with it.
        """
        is_reader = isinstance(state, _READERS)

        def names() -> object:
            if not isinstance(state, (Mapping, *_READERS)):
                return state
            given = state if isinstance(state, Mapping) else state.names()
            return {str(name).removeprefix(str(prefix)) for name in given}

        slots = slots_to_load(self, names) if strict else self._tensor_slots()
        load: Any = _training.load_from_reader if is_reader else _training.load_state_dict
        result: LoadResult = load(slots, state, strict, prefix)
        return result

    def _tensor_slots(self, prefix: str = "") -> list[TensorSlot]:
        """Every slot, in PyTorch's order: a module's own before those of its children."""
        roles = _roles(self)
        own, below = [], []
        for name, value in vars(self).items():
            if isinstance(value, Module):
                below += value._tensor_slots(f"{prefix}{name}.")
                _check_name("register_module", name)
            elif isinstance(value, Tensor) and name in roles:
                is_parameter, is_saved = roles[name] == "parameter", roles[name] != "unsaved buffer"
                _check_name("register_parameter" if is_parameter else "register_buffer", name)
                own.append(TensorSlot(prefix + name, is_parameter, value, is_saved))
        return own + below


def _roles(module: Module) -> Mapping[str, str]:
    """Maps the names of attributes to "parameter", "buffer" or "unsaved buffer"."""
    roles: Mapping[str, str] = vars(module).get("_tensor_roles", {})
    return roles


def set_role(module: Module, name: str, role: str) -> None:
    vars(module).setdefault("_tensor_roles", {})[name] = role


def checked_child(op: str, parent: Module, child: _Self) -> _Self:
    if not isinstance(child, Module):
        raise errors.DTypeError(
            f"{op}: got a {type(child).__name__}; it needs a Module, so wrap a function in Lambda"
        )
    if any(module is parent for _, module in Module.named_modules(child)):
        raise errors.ValueError(f"{op}: that is the parent or holds it; it cannot be its own child")
    return child


def _descendant(op: str, root: Module, names: list[str]) -> Module:
    module = root
    for depth, name in enumerate(names):
        child = vars(module).get(name)
        if not isinstance(child, Module):
            raise errors.ValueError(
                f"{op}: there is no module '{'.'.join(names[: depth + 1])}'; "
                "named_modules() lists those there are"
            )
        module = child
    return module


def slots_to_load(module: Module, names: Callable[[], object]) -> list[TensorSlot]:
    """Older files lack the buffers that were added to a built-in layer, and must still load."""
    slots = module._tensor_slots()
    buffers = [slot.name for slot in slots if slot.is_saved and not slot.is_parameter]
    added = [name for name in buffers if _is_added(module, name)]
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


def _check_name(op: str, name: str) -> None:
    if not name or "." in name:
        raise errors.ValueError(
            f"{op}: the name is '{name}'; it needs at least one character and no dot"
        )


def _distinct_slots(module: Module) -> list[TensorSlot]:
    """The first slot of each tensor. Two Python objects may be handles to one tensor."""
    first: dict[int, TensorSlot] = {}
    for slot in module._tensor_slots():
        first.setdefault(_training.tensor_id(slot.tensor), slot)
    return list(first.values())


def __getattr__(name: str) -> Any:
    """Older pickles look for Sequential here."""
    if name != "Sequential":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tapegrad.nn._containers import Sequential

    return Sequential
