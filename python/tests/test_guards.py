"""Guards as decorators of functions whose bodies run later."""

import asyncio
import contextlib
import inspect

import pytest

import tapegrad as tg


def test_a_generator_is_guarded_only_while_it_runs():
    seen = []

    @tg.no_grad()
    def echo(first):
        """Its own."""
        try:
            sent = yield first, tg.is_grad_enabled()
            yield sent, tg.is_grad_enabled()
        except KeyError:
            yield "caught", tg.is_grad_enabled()
        finally:
            seen.append(tg.is_grad_enabled())
        return "done"

    assert (inspect.isgeneratorfunction(echo), echo.__doc__) == (True, "Its own.")
    steps, closed = echo(1), echo(1)
    assert (next(steps), tg.is_grad_enabled()) == ((1, False), True)
    assert (steps.send(2), steps.throw(KeyError())) == ((2, False), ("caught", False))
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    next(closed)
    closed.close()
    assert (seen, tg.is_grad_enabled()) == ([False, False], True)


def test_a_guard_entered_in_a_generator_stays_in_it():
    @tg.enable_grad()
    def modes():
        with tg.no_grad():
            yield tg.is_grad_enabled()
            yield tg.is_grad_enabled()
        yield tg.is_grad_enabled()

    for outside, guard in (True, contextlib.nullcontext()), (False, tg.no_grad()):
        with guard:
            pairs = [(inside, tg.is_grad_enabled()) for inside in modes()]
        assert pairs == [(False, outside), (False, outside), (True, outside)]


def test_the_other_modes():
    @tg.detect_anomaly()
    def logs():
        yield
        yield tg.log(tg.full(1, -1.0, requires_grad=True))

    steps = logs()
    next(steps)
    tg.log(tg.full(1, -1.0, requires_grad=True))
    with pytest.raises(tg.AutogradError, match="NaN"):
        next(steps)

    @tg.preserve_saved()
    def overwrite(y):
        yield y.fill_(0)

    x = tg.zeros(1, requires_grad=True)
    y = x.exp()
    loss = y.sum()
    list(overwrite(y))
    loss.backward()
    assert x.grad.item() == 1


def test_coroutines_and_async_generators_keep_their_mode_to_themselves():
    async def plain():
        modes = [tg.is_grad_enabled()]
        await asyncio.sleep(0)
        return [*modes, tg.is_grad_enabled()]

    @tg.no_grad()
    async def stream():
        try:
            for mode in await plain():
                yield mode
        finally:
            await asyncio.sleep(0)
            at_the_end.append(tg.is_grad_enabled())

    async def consume():
        closed = stream()
        await anext(closed)
        await closed.aclose()
        return [(inside, tg.is_grad_enabled()) async for inside in stream()]

    async def together():
        return await asyncio.gather(tg.no_grad()(plain)(), plain(), consume())

    at_the_end = []
    assert asyncio.run(together()) == [[False, False], [True, True], [(False, True)] * 2]
    assert at_the_end == [False, False]
