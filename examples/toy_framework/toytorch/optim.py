"""The framework's own optimizer. It uses nothing of tapegrad.optim."""

from collections.abc import Iterable

from tapegrad import no_grad
from toytorch._tensor import Tensor, zeros_like


class Adam:
    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        self.lr, self.betas, self.eps = lr, betas, eps
        self.moments = {param: (zeros_like(param), zeros_like(param)) for param in params}
        self.steps = dict.fromkeys(self.moments, 0)

    def zero_grad(self) -> None:
        for param in self.moments:
            param.grad = None

    @no_grad()
    def step(self) -> None:
        beta1, beta2 = self.betas
        for param, (mean, square) in self.moments.items():
            if (grad := param.grad) is None:
                continue
            step = self.steps[param] = self.steps[param] + 1
            mean.mul_(beta1).add_((1 - beta1) * grad)
            square.mul_(beta2).add_((1 - beta2) * grad * grad)
            spread = (square / (1 - beta2**step)).sqrt() + self.eps
            param.sub_(self.lr / (1 - beta1**step) * mean / spread)
