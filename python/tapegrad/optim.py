"""Optimizers with PyTorch's update rules and defaults, gradient clipping and schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from tapegrad import errors
from tapegrad._call_site import warn
from tapegrad._core import Tensor
from tapegrad._training import (
    NativeOptimizer,
    clip_grad_norm_,
    clip_grad_value_,
    cosine_schedule,
    warmup_schedule,
)

if TYPE_CHECKING:
    from tapegrad.typing import TensorLike

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CustomOptimizer",
    "Optimizer",
    "clip_grad_norm_",
    "clip_grad_value_",
    "cosine_schedule",
    "warmup_schedule",
]


def _listed(parameters: Any) -> Any:
    """An iterator can be read only once. What is not a list of tensors is left to be refused."""
    is_many = isinstance(parameters, Iterable) and not isinstance(parameters, (Tensor, str))
    return list(parameters) if is_many else parameters


class _Engine(NativeOptimizer):
    """Remembers how its groups were added, so that a copy can add them again."""

    def __init__(
        self, groups: Iterable[Any] = (), state: Mapping[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        self._groups: list[Any] = []
        for group in groups:
            self.add(*group)
        if state is not None:
            self.load_state_dict(state)

    def add(self, method: str, parameters: Any, options: dict[str, Any]) -> None:
        parameters = _listed(parameters)
        getattr(self, method)(parameters, **options)
        numbers = {name: v.item() if hasattr(v, "item") else v for name, v in options.items()}
        self._groups.append((method, parameters, numbers))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles name this class, so it keeps its name and its parameters."""
        return _Engine, (self._groups, self.state_dict())


class Optimizer:
    """What the optimizers share. Parameters come in groups, numbered from 0.

    To write an optimizer, derive from `CustomOptimizer`.
    """

    _add_group: str

    def __init__(self, parameters: Tensor | Iterable[Tensor], **options: Any) -> None:
        self._native = _Engine()
        self._options = options
        self.add_param_group(parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may keep attributes of these names for itself.
        if name in vars(self).get("_options", ()) and type(self).__module__ == __name__:
            cure = "call set_lr()" if name == "lr" else "pass it to the constructor"
            warn(f"{type(self).__name__}: assigning to {name} has no effect on a step; {cure}")
        super().__setattr__(name, value)

    def add_param_group(self, parameters: Tensor | Iterable[Tensor], **options: Any) -> None:
        """Adds a group. The options that it does not name are those of the first."""
        unknown = options.keys() - self._options.keys()
        if not isinstance(self, LBFGS):
            unknown.discard("master_weights")  # The options of an older pickle lack it.
        if unknown:
            raise TypeError(f"{type(self).__name__} has no option {', '.join(sorted(unknown))}")
        self._add_to_engine(parameters, self._options | options)

    def _add_to_engine(self, parameters: Any, options: dict[str, Any]) -> None:
        if not hasattr(self, "_add_group"):
            raise TypeError(f"{type(self).__name__} has no rule; derive from optim.CustomOptimizer")
        if "betas" in options:
            options["beta1"], options["beta2"] = options.pop("betas")
        self._native.add(self._add_group, parameters, options)

    def zero_grad(self) -> None:
        """Drops every parameter's gradient."""
        self._native.zero_grad()

    def step(self) -> None:
        """Updates each parameter that has a gradient.

        If it raises, nothing has changed, unless the `update` of a `CustomOptimizer` had begun.
        """
        self._native.step()

    def parameters(self) -> list[Tensor]:
        """The parameters of all groups, in order."""
        return self._native.parameters()

    def num_groups(self) -> int:
        """How many groups there are."""
        return self._native.num_groups()

    def lr(self, group: int = 0) -> float:
        """A group's learning rate, before the factor."""
        return self._native.lr(group)

    def set_lr(self, lr: float, group: int | None = None) -> None:
        """Sets the learning rate of every group, or of one."""
        self._native.set_lr(lr, group)

    def lr_factor(self) -> float:
        """What multiplies every group's learning rate. It starts at 1."""
        return self._native.lr_factor()

    def set_lr_factor(self, factor: float) -> None:
        """Sets that factor: this is where a schedule goes."""
        self._native.set_lr_factor(factor)

    def state_dict(self) -> dict[str, Tensor]:
        """The learning rates, and each parameter's step count, moments and master copy."""
        return self._native.state_dict()

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Copies `state` in. A mismatch raises ValueError and changes nothing."""
        self._native.load_state_dict(state)


class SGD(Optimizer):
    """Without momentum and weight decay, a step on a table costs only the rows looked up.

    `master_weights`, here and in the other rules, updates a float32 copy of each 16-bit parameter
    and rounds that into the parameter, so that small steps add up.
    """

    _add_group = "add_sgd"

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        master_weights: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            master_weights=master_weights,
        )


class Adam(Optimizer):
    """With `lazy`, rows whose gradient is all zeros are left alone, moments included."""

    _add_group = "add_adam"

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        lazy: bool = False,
        master_weights: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            lazy=lazy,
            master_weights=master_weights,
        )


class AdamW(Optimizer):
    """Adam with the weight decay kept apart from the gradient."""

    _add_group = "add_adamw"

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        lazy: bool = False,
        master_weights: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            lazy=lazy,
            master_weights=master_weights,
        )


class Adagrad(Optimizer):
    """Without weight decay, a step on a table costs only the rows looked up."""

    _add_group = "add_adagrad"

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        master_weights: bool = False,
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            master_weights=master_weights,
        )


class LBFGS(Optimizer):
    """Limited-memory BFGS, for a smooth loss that is the same at each call. It has one group."""

    _add_group = "add_lbfgs"

    def __init__(
        self,
        parameters: Tensor | Iterable[Tensor],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe", "none"] | None = "strong_wolfe",
    ) -> None:
        super().__init__(
            parameters,
            lr=lr,
            max_iter=max_iter,
            max_eval=max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
        )

    def step(  # type: ignore[override]
        self, closure: Callable[[], Tensor | float] | None = None
    ) -> Tensor:
        """Runs up to `max_iter` iterations, and returns the loss before them.

        `closure` computes the loss, calls `backward` and returns the loss. If it raises, the
        parameters go back to the last point that was accepted.
        """
        if not callable(closure):
            error = errors.ValueError if closure is None else errors.DTypeError
            raise error(
                f"LBFGS::step: the closure is {closure!r}; write step(closure), with a function "
                "that computes the loss, calls backward() and returns the loss"
            )
        return self._native.step_with(closure)


class CustomOptimizer(Optimizer):
    """The base of an optimizer of your own: define `update`, and `initial_state` if it has state.

    Checkpoints record `name`, and load only into an optimizer of that name. The keywords are the
    options of the first group. If `update` raises, the parameters before have taken their step, and
    those after have not. The one that it was at keeps what was written, and counts no step.
    """

    def __init__(
        self,
        name: str,
        /,
        parameters: Tensor | Iterable[Tensor],
        *,
        lr: float,
        master_weights: bool = False,
        **options: Any,
    ) -> None:
        self.__name = name
        self.__groups: list[tuple[Any, dict[str, Any]]] = []
        super().__init__(parameters, lr=lr, master_weights=master_weights, **options)

    def initial_state(self, parameter: Tensor, options: Any) -> Mapping[str, Tensor]:
        """The tensors to keep for a parameter, as they are before its first step.

        They may have any shapes and dtypes. A load calls this too, to learn what to expect.
        """
        return {}

    def update(self, parameter: Tensor, state: dict[str, Tensor], options: Any, step: int) -> None:
        """Writes the new values of a parameter that has a gradient, with recording off.

        Entries of `state` may be written or replaced. The group's options are attributes of
        `options`, whose `lr` is the current rate times the factor. `step` counts this parameter's
        steps from 1. With master weights, `parameter` is the float32 copy, with a float32 gradient.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method update")

    def _add_to_engine(self, parameters: Any, options: dict[str, Any]) -> None:
        parameters = _listed(parameters)
        self._native.add_custom(
            self, self.__name, parameters, options["lr"], options["master_weights"]
        )
        self.__groups.append((parameters, options))

    def __options(self, group: int, lr: float) -> SimpleNamespace:
        return SimpleNamespace(**self.__groups[group][1] | {"lr": lr})

    def _call_initial_state(self, parameter: Tensor, group: int, lr: float) -> dict[str, Tensor]:
        state = self.initial_state(parameter, self.__options(group, lr))
        if not isinstance(state, Mapping):
            raise errors.DTypeError(
                f"{self.__name}: initial_state gave a value of type {type(state).__name__}; "
                "return a dict of tensors"
            )
        return dict(state)

    def _call_update(
        self, parameter: Tensor, state: dict[str, Tensor], group: int, lr: float, step: int
    ) -> None:
        update: Callable[..., object] = self.update
        result = update(parameter, state, self.__options(group, lr), step)
        if isinstance(result, Tensor) and result is not parameter:
            raise errors.ValueError(
                f"{self.__name}::step: update returned a tensor, which would be ignored; write to "
                "the parameter in place, as with -= or copy_"
            )

    def __getstate__(self) -> dict[str, Any]:
        """The engine calls this very object, so a copy gets the state for an engine of its own."""
        return vars(self) | {"_native": self._native.state_dict()}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _native=_Engine())
        groups, self.__groups = self.__groups, []
        for group in groups:
            self._add_to_engine(*group)
        self._native.load_state_dict(attributes["_native"])
