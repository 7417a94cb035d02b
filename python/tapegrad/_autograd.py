"""Custom ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tapegrad import _call_site, _core, errors
from tapegrad._core import Tensor

# Older pickles look for the checks and the guards here.
from tapegrad._gradcheck import gradcheck, gradgradcheck  # noqa: F401
from tapegrad._guards import *  # noqa: F403

__all__ = ["CustomContext", "CustomOp"]


class CustomContext:
    """Carries what a call's backward needs from its forward: saved tensors, and any attribute."""

    def __init__(self, needs: Sequence[bool], saved: Sequence[Any] = ()) -> None:
        self._needs = needs
        self._saved = tuple(saved)

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """In forward: keeps tensors for backward, checked against writes like any op's."""
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """In backward and jvp: what was saved, in the same order."""
        return self._saved

    def needs_grad(self, input: int) -> bool:
        """Whether the gradient of this input is wanted."""
        return self._needs[input]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class CustomOp:
    """An op with its own backward, and any number of inputs and outputs.

    `forward(context, *inputs, **options)` runs unrecorded and returns a tensor or a tuple of them.
    `backward(context, *gradients)` returns a gradient for each input, where None means zeros.
    `jvp(context, *tangents)` returns a tangent for each output; without it, forward mode derives
    one from a backward that is all recorded. With `once_differentiable` both run unrecorded, and a
    second derivative raises AutogradError.
    """

    # Older pickles lack these.
    _jvp: Callable[..., Any] | None = None
    _once_differentiable = False

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        backward: Callable[..., Any],
        *,
        jvp: Callable[..., Any] | None = None,
        once_differentiable: bool = False,
    ) -> None:
        if not (callable(forward) and callable(backward)):
            raise errors.DTypeError(
                f"CustomOp: the forward and backward of {name} must be callable"
            )
        if not (jvp is None or callable(jvp)):
            raise errors.DTypeError(f"CustomOp: the jvp of {name} must be callable, or None")
        self._name = name
        self._forward = forward
        self._backward = backward
        self._jvp = jvp
        self._once_differentiable = once_differentiable

    def __call__(self, *inputs: Tensor, **options: Any) -> Any:
        """Runs the op. Keywords go to `forward` as they are, and get no gradient."""
        for keyword, value in options.items():
            if isinstance(value, Tensor) and value.requires_grad and _core.is_grad_enabled():
                _call_site.warn(
                    f"{self._name}: the keyword {keyword} is a tracked tensor, and gets no "
                    "gradient; pass it by position, or pass its detach()"
                )
        gives_one = False

        def forward(needs: list[bool], given: list[Tensor]) -> tuple[Any, Any, Any]:
            nonlocal gives_one
            context = CustomContext(needs)
            outputs = self._forward(context, *given, **options)
            gives_one = isinstance(outputs, Tensor)
            saved, context._saved = context._saved, ()
            return outputs, saved, self._rules_with(vars(context), given)

        outputs = _core._call_custom_op(
            self._name, forward, inputs, self._jvp is not None, self._once_differentiable
        )
        return outputs[0] if gives_one else tuple(outputs)

    def _rules_with(self, attributes: dict[str, Any], inputs: list[Tensor]) -> Callable[..., Any]:
        """What the tape keeps. Each pass gets a context of its own, so that none holds a tensor."""
        unrecorded = [key for key, value in attributes.items() if _is_computed(value, inputs)]

        def run(
            is_jvp: bool, for_higher: bool, needs: list[bool], saved: list[Any], incoming: list[Any]
        ) -> Any:
            is_watched = unrecorded and for_higher
            kind = _watching(self._name, unrecorded) if is_watched else CustomContext
            context = kind(needs, saved)
            context.__dict__ = attributes | vars(context)
            rule = self._jvp if is_jvp and self._jvp else self._backward
            probes = _core.is_grad_enabled() and not for_higher
            earlier = _call_site.is_probing.set(probes)
            try:
                return rule(context, *incoming)
            finally:
                _call_site.is_probing.reset(earlier)

        return run


def _watching(op: str, unrecorded: list[str]) -> type[CustomContext]:
    """A kind of context that warns when one of these attributes is read."""

    class WatchedContext(CustomContext):
        def __getattribute__(self, name: str) -> Any:
            if name in unrecorded:
                _call_site.warn(
                    f"{op}: context.{name} was not recorded, so a higher derivative takes it for a "
                    "constant. Compute it in backward from the saved inputs and outputs, or mark "
                    "the op once_differentiable"
                )
            return super().__getattribute__(name)

    return WatchedContext


def _is_computed(value: Any, inputs: list[Tensor]) -> bool:
    """Whether this is a floating tensor or array other than an input."""
    is_floating = any(kind in str(getattr(value, "dtype", "")) for kind in ("float", "complex"))
    return is_floating and not any(value is x for x in inputs)
