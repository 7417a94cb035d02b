"""How the extension's objects are copied and pickled.

Pickles name what is here, so it keeps its names and its parameters.
"""

from __future__ import annotations

import copyreg
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from tapegrad import _core, _results, _training
from tapegrad._core import Generator, HookHandle, Tensor
from tapegrad._guards import enable_grad

# Note [Copies that share]
# pickle and deepcopy keep apart what is not one Python object, but a tensor has many handles, and
# its storage and its base have none. So each is given a stand-in for as long as a copy is being
# made. Every tensor stores only its own values, so that one row does not bring its table along. It
# becomes a view again only if the tensor that it was a view of turns up in the same copy.

_stand_ins: weakref.WeakValueDictionary[Hashable, _StandIn] = weakref.WeakValueDictionary()


class _StandIn:
    """Is copied as what `reduce` returns. It lives in the memo of the copy."""

    def __init__(self, reduce: Callable[[], tuple[Any, ...]]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce()


def _stand_in(kind: str, address: int, x: Tensor, reduce: Callable[[], Any]) -> _StandIn:
    """The version keeps a Pickler that is used again from joining new values to old."""
    return _stand_ins.setdefault((kind, address, x.version, x.dtype), _StandIn(reduce))


class Memory:
    """The elements of a base or of a storage, and the views that arrived before their host."""

    def __init__(self) -> None:
        self.host: Tensor | None = None
        self.start = 0
        # The memo of the copy keeps these alive.
        self.waiting: weakref.WeakSet[Restored] = weakref.WeakSet()

    def offer(self, host: Tensor, start: int) -> None:
        if self.host is None:
            self.host, self.start = host, start
            for restored in list(self.waiting):
                restored.join_host()

    def view(self, shape: tuple[int, ...], place: Place) -> Tensor | None:
        if self.host is None:
            return None
        with enable_grad():
            return _core._strided_view(self.host, shape, place.strides, place.offset - self.start)


class Place(NamedTuple):
    """Where a tensor lay. `storage` and `base` are copied as Memory; a base names its own."""

    storage: Any
    base: Any
    is_view: bool
    strides: tuple[int, ...]
    offset: int
    is_whole: bool


class Restored:
    """Holds a copy while its gradient is restored, and while it waits for a host."""

    def __init__(self, values: Any, dtype: str, requires_grad: bool, place: Place | None) -> None:
        self.tensor = x = _core.tensor(values, dtype, requires_grad)
        if place is None:
            return
        self.place = place
        self.join_host()
        if place.is_view:
            # Only a view can wait: by the time that a host comes, others may hold a base.
            for memory in place.base, place.storage:
                if place.base.host is None and memory.host is None:
                    memory.waiting.add(self)
            return
        if place.base is not None:
            place.base.offer(x, place.offset)
        if place.is_whole:
            place.storage.offer(x, 0)

    def join_host(self) -> None:
        x, place = self.tensor, self.place
        view = place.base.view(x.shape, place) if place.is_view else None
        if view is None and not (place.is_view and x.requires_grad):
            view = place.storage.view(x.shape, place)
            view = None if view is None else view.detach().requires_grad_(x.requires_grad)
        if view is not None:
            grad = x.grad
            _core._rebind(x, view)
            if grad is not None:
                self.__setstate__({"grad": grad})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not self.tensor.is_leaf:
            self.tensor.retain_grad()
        if "rows" in state:
            _core.set_row_grad(self.tensor, *state["rows"])
        else:
            self.tensor.grad = state["grad"]


def tensor_of(restored: Restored) -> Tensor:
    return restored.tensor


def reduce_tensor(x: Tensor) -> tuple[Any, ...]:
    return tensor_of, (_stand_in("tensor", _training.tensor_id(x), x, lambda: _describe(x)),)


def _describe(x: Tensor) -> tuple[Any, ...]:
    state: dict[str, Any] | None = None
    if (rows := _core.row_grad(x)) is not None:
        state = {"rows": tuple(rows)}
    elif (grad := x.grad) is not None:
        state = {"grad": grad if grad.is_leaf else grad.detach()}
    return Restored, (x.detach().__array__(), x.dtype.name, x.requires_grad, _place(x)), state


def _place(x: Tensor) -> Place | None:
    def memory(kind: str, address: int) -> _StandIn:
        return _stand_in(kind, address, x, lambda: (Memory, ()))

    if (found := _core._place_in_storage(x)) is None:
        return None
    storage, base, offset, is_whole = found
    root = x if base is None else base
    in_base = memory("base", _training.tensor_id(root))
    can_join = base is not None or x.is_contiguous()
    return Place(
        memory("storage", storage),
        in_base if can_join else None,
        base is not None,
        x.strides,
        offset,
        is_whole,
    )


def new_generator(cls: type[Generator], seed: int, offset: int) -> Generator:
    generator = cls.__new__(cls)
    Generator.__init__(generator)
    Generator.set_state(generator, _results.GeneratorState(seed, offset))
    return generator


def reduce_generator(generator: Generator) -> tuple[Any, ...]:
    arguments = type(generator), *Generator.state(generator)
    return new_generator, arguments, getattr(generator, "__dict__", None)


def construct(cls: Any, base: Any, *arguments: Any) -> Any:
    """Runs the extension's constructor, since that of a subclass may take other arguments."""
    made = cls.__new__(cls)
    base.__init__(made, *arguments)
    return made


def reduce_to_arguments(value: object, base: type, *arguments: Any) -> tuple[Any, ...]:
    return construct, (type(value), base, *arguments), getattr(value, "__dict__", None)


def new_hook_handle() -> HookHandle:
    """Hooks are not copied, so a copied handle has none to remove."""
    return _core.zeros((), requires_grad=True).register_hook(lambda gradient: None)


def register_reducers() -> None:
    """Functions and methods go by name, as Python's own do."""
    for function in _core.exp, Tensor.exp:
        copyreg.pickle(type(function), lambda function: str(function.__qualname__))
    bound: Any = type(_core.default_generator().state)
    copyreg.pickle(bound, lambda method: (getattr, (method.__self__, method.__name__)))
    copyreg.pickle(HookHandle, lambda handle: (new_hook_handle, ()))
