"""The guards that set a thread's modes, in `with` or as decorators."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import ContextDecorator
from typing import Any, TypeVar, cast

from tapegrad import _core

__all__ = ["detect_anomaly", "enable_grad", "no_grad", "preserve_saved"]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_GRAD, _PRESERVE_SAVED, _DETECT_ANOMALY = range(3)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[_Guard] = []


_thread = _Thread()


class _Guard(ContextDecorator):
    """Sets one of this thread's modes for a `with` block or a decorated function."""

    _mode: int
    _on = True

    def __enter__(self) -> None:
        _core._open_guard(self._mode, self._on)
        _thread.entered.append(self)

    def __exit__(self, *exception: object) -> None:
        _core._close_guard(self._mode)
        # Undecorated generators may leave guards of different modes in any order.
        entered, position = _thread.entered, -1
        while entered[position]._mode != self._mode:
            position -= 1
        del entered[position]

    def __call__(self, function: _Function) -> _Function:
        wrapper = _guard_steps(self, function)
        if wrapper is None:
            return super().__call__(function)
        return cast(_Function, functools.wraps(function)(wrapper))


class no_grad(_Guard):
    """Ops on this thread record nothing, and leaves may be written."""

    _mode = _GRAD
    _on = False


class enable_grad(_Guard):
    """Turns recording back on, as inside `no_grad`, a hook or a custom op."""

    _mode = _GRAD


class preserve_saved(_Guard):
    """Writes on this thread first copy aside what they replace, so backward can still use it."""

    _mode = _PRESERVE_SAVED


class detect_anomaly(_Guard):
    """The first op on this thread to make a NaN, forward or backward, raises AutogradError."""

    _mode = _DETECT_ANOMALY


@types.coroutine
def _in_steps(steps: Any, held: list[_Guard]) -> Generator[Any, Any, Any]:
    """Runs a generator or a coroutine under the guards `held`, which are off while it waits.

    Those that it enters itself join them, so that none of its modes reaches its caller.
    """
    resume, value = steps.send, None
    while True:
        entered = _thread.entered
        depth = len(entered)
        for guard in held:
            guard.__enter__()
        try:
            item = resume(value)
        except StopIteration as stop:
            return stop.value
        finally:
            held[:] = entered[depth:]
            for guard in reversed(held):
                guard.__exit__()
        try:
            resume, value = steps.send, (yield item)
        except BaseException as error:
            resume, value = steps.throw, error


def _guard_steps(guard: _Guard, function: Callable[..., Any]) -> Callable[..., Any] | None:
    """A wrapper of the function's own kind, if its body runs after the call has returned."""

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _in_steps(function(*args, **kwargs), [guard]))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _in_steps(function(*args, **kwargs), [guard])

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        items, held = function(*args, **kwargs), [guard]
        step = items.asend(None)
        while True:
            try:
                item = await _in_steps(step, held)
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except BaseException as error:
                step = items.athrow(error)

    if inspect.isgeneratorfunction(function):
        return generator
    if inspect.iscoroutinefunction(function):
        return coroutine
    return async_generator if inspect.isasyncgenfunction(function) else None
