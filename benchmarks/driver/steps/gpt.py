"""GPT-2's architecture, with tied embeddings and no dropout."""

from dataclasses import dataclass
from typing import Any

from .dialects import Dialect, Function, Parameters
from .layers import affine, pair, scale_and_shift


@dataclass(frozen=True)
class Gpt:
    layers: int
    width: int = 768
    heads: int = 12
    symbols: int = 50_257
    positions: int = 1024

    def weights(self, d: Dialect) -> Parameters:
        width = self.width
        p = {"positions": d.numbers(self.positions, width, bound=0.03)}
        p["symbols"] = d.numbers(self.symbols, width, bound=0.03)
        for n in range(self.layers):
            p |= scale_and_shift(d, f"{n} first norm", width)
            p |= affine(d, f"{n} heads", 3 * width, width) | affine(d, f"{n} mix", width, width)
            p |= scale_and_shift(d, f"{n} second norm", width)
            p |= affine(d, f"{n} up", 4 * width, width) | affine(d, f"{n} down", width, 4 * width)
        return p | scale_and_shift(d, "last norm", width)

    def logits(self, d: Dialect, p: Parameters, ids: Any, start: int, attend: Function) -> Any:
        """`attend(layer, query, key, value)` works on [batch, heads, length, depth]."""

        def norm(x: Any, name: str) -> Any:
            return d.f.layer_norm(x, (self.width,), *pair(p, name))

        def linear(x: Any, name: str) -> Any:
            return d.f.linear(x, *pair(p, name))

        batch, length = ids.shape
        x = d.f.embedding(ids, p["symbols"]) + p["positions"][start : start + length]
        for n in range(self.layers):
            parts = d.split(linear(norm(x, f"{n} first norm"), f"{n} heads"), 3)
            heads = (part.reshape((batch, length, self.heads, -1)).swapaxes(1, 2) for part in parts)
            x = x + linear(attend(n, *heads).swapaxes(1, 2).reshape(x.shape), f"{n} mix")
            x = x + linear(d.gelu(linear(norm(x, f"{n} second norm"), f"{n} up")), f"{n} down")
        return d.f.linear(norm(x, "last norm"), p["symbols"])


def training_step(d: Dialect, model: Gpt, batch: int, length: int, optimizer: str) -> Function:
    def attend(_: int, *heads: Any) -> Any:
        return d.f.scaled_dot_product_attention(*heads, is_causal=True)

    def loss(p: Parameters, ids: Any, following: Any) -> Any:
        logits = model.logits(d, p, ids, 0, attend)
        return d.f.cross_entropy(logits.reshape((-1, model.symbols)), following)

    ids = d.labels(batch, length, count=model.symbols)
    following = d.labels(batch * length, count=model.symbols)
    return d.step(d.compiled(loss), model.weights(d), [ids, following], optimizer)


def decoded_token(d: Dialect, model: Gpt, cached: int) -> Function:
    """The logits of one token, after `cached` others whose keys and values are in a cache."""
    p, token = model.weights(d), d.labels(1, 1, count=model.symbols)
    shape = 1, model.heads, 2 * cached, model.width // model.heads
    cache = [(d.numbers(*shape), d.numbers(*shape)) for _ in range(model.layers)]
    untracked = d.lib.no_grad if d.library.is_ours else d.lib.inference_mode

    def attend(layer: int, query: Any, *new: Any) -> Any:
        for old, x in zip(cache[layer], new, strict=True):
            old[:, :, cached : cached + 1] = x
        return d.f.scaled_dot_product_attention(
            query, *(x[:, :, : cached + 1] for x in cache[layer])
        )

    def run() -> Any:
        with untracked():
            return model.logits(d, p, token, cached, attend)

    return run
