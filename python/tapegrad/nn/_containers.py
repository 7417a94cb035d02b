"""Modules that hold other modules, or a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeVar, overload

from tapegrad import errors
from tapegrad.nn import _old_pickles
from tapegrad.nn._module import Module, checked_child

__all__ = ["Identity", "Lambda", "ModuleDict", "ModuleList", "Sequential"]

_Child = TypeVar("_Child", bound=Module)


class _Numbered(Module):
    """Children that are named "0", "1" and so on."""

    _layer_count: int
    # By position, the names that `add_module` gave instead.
    _layer_names: Mapping[int, str] = MappingProxyType({})

    def append(self, layer: _Child) -> _Child:
        """Adds a module at the end, and returns it."""
        self.register_module(str(self._layer_count), _checked(self, layer))
        self._layer_count += 1
        return layer

    def add_module(self, name: str, child: Module) -> None:
        """Adds a module at the end under this name, or replaces the one that has it."""
        is_new, position = not isinstance(vars(self).get(name), Module), self._layer_count
        is_renamed = is_new and name != str(position)
        if is_renamed and (name.isdigit() or isinstance(self, ModuleList)):
            raise errors.ValueError(
                f"{type(self).__name__}: the name is '{name}', but the next position is "
                f"{position}; call append"
            )
        super().add_module(name, child)
        if is_renamed:
            self._layer_names = {**self._layer_names, position: name}
        self._layer_count += is_new

    def __len__(self) -> int:
        return self._layer_count

    def __iter__(self) -> Iterator[Module]:
        return iter(_layers_of(self))

    def __setitem__(self, position: int, layer: Module) -> None:
        setattr(self, _name_at(self, _position(self, position)), _checked(self, layer))


class Sequential(_Numbered):
    """Applies layers in turn. They are named "0", "1" and so on, unless `add_module` names one."""

    def __init__(self, *layers: Module) -> None:
        self._layer_count = 0
        for layer in layers:
            self.append(layer)

    def __getitem__(self, position: int) -> Module:
        chosen = range(self._layer_count)[position]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        layer: Module = getattr(self, _name_at(self, chosen))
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
    def _layer_count(self) -> int:  # type: ignore[override]
        """For an old pickle that a subclass's own `__setstate__` restored."""
        return _old_pickles.convert_sequential(self)


class ModuleList(_Numbered):
    """A list of modules for a forward pass of your own. They are named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self._layer_count = 0
        self.extend(() if modules is None else modules)

    def extend(self, modules: Iterable[Module]) -> ModuleList:
        """Adds modules at the end."""
        for module in [_checked(self, module) for module in modules]:
            self.append(module)
        return self

    __iadd__ = extend

    def insert(self, position: int, module: Module) -> None:
        """Adds a module before `position`, and renames those after it."""
        modules = _layers_of(self)
        modules.insert(position, _checked(self, module))
        _renumber(self, modules)

    @overload
    def __getitem__(self, position: int) -> Module: ...
    @overload
    def __getitem__(self, position: slice) -> ModuleList: ...
    def __getitem__(self, position: int | slice) -> Module:
        if isinstance(position, slice):
            return ModuleList(_layers_of(self)[position])
        return self.get_submodule(str(_position(self, position)))

    def __delitem__(self, position: int | slice) -> None:
        modules = _layers_of(self)
        del modules[position if isinstance(position, slice) else _position(self, position)]
        _renumber(self, modules)


class ModuleDict(Module):
    """Modules by name, in the order of insertion."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        self.update(() if modules is None else modules)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Adds or replaces several modules."""
        given = dict(modules)
        for name, module in given.items():
            _check_key(self, name)
            _checked(self, module)
        for name, module in given.items():
            setattr(self, name, module)

    def keys(self) -> list[str]:
        """The names."""
        return [name for name, _ in self.named_children()]

    def values(self) -> list[Module]:
        """The modules."""
        return [module for _, module in self.named_children()]

    def items(self) -> list[tuple[str, Module]]:
        """Each name with its module."""
        return self.named_children()

    def pop(self, name: str) -> Module:
        """Removes a module, and returns it."""
        module = self[name]
        delattr(self, name)
        return module

    def __getitem__(self, name: str) -> Module:
        if name not in self:
            raise KeyError(f"ModuleDict: there is no module {name!r}; keys() lists those there are")
        module: Module = vars(self)[name]
        return module

    def __setitem__(self, name: str, module: Module) -> None:
        self.update({name: module})

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __contains__(self, name: str) -> bool:
        return isinstance(vars(self).get(name), Module)

    def __len__(self) -> int:
        return len(self.named_children())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())


class Identity(Module):
    """Returns its input. It ignores its arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, x: Any) -> Any:
        return x


class Lambda(Module):
    """A function as a layer. Tensors that it captures are not registered."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise errors.DTypeError(f"Lambda: got a {type(function).__name__}; it needs a function")
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _checked(container: Module, child: _Child) -> _Child:
    return checked_child(type(container).__name__, container, child)


def _name_at(container: _Numbered, position: int) -> str:
    return container._layer_names.get(position) or str(position)


def _layers_of(container: _Numbered) -> list[Module]:
    names = container._layer_names
    return [getattr(container, names.get(i) or str(i)) for i in range(container._layer_count)]


def _position(container: _Numbered, position: int) -> int:
    count = container._layer_count
    if not -count <= position < count:
        name = type(container).__name__
        raise errors.IndexError(f"{name}: position {position} is outside [{-count}, {count})")
    return range(count)[position]


def _renumber(container: ModuleList, modules: list[Module]) -> None:
    for i in range(container._layer_count):
        delattr(container, str(i))
    container._layer_count = 0
    container.extend(modules)


def _check_key(container: ModuleDict, name: str) -> None:
    if not isinstance(name, str):
        raise errors.DTypeError(f"ModuleDict: the name is {name!r}; it needs a string")
    if not name or "." in name or (hasattr(container, name) and name not in container):
        raise errors.ValueError(
            f"ModuleDict: the name is '{name}'; it needs at least one character and no dot, "
            "and must not be that of an attribute such as 'keys' or 'train'"
        )
