#!/usr/bin/env python3
"""Prints ops/src/maths/kernels/polynomials.h: near-minimax fits for the vector maths."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, getcontext

Function = Callable[[Decimal], Decimal]
PI = Decimal("3.14159265358979323846264338327950288419716939937510")
NODES = 160
ROUNDS = 30


def erf(x: Decimal) -> Decimal:
    """By its Taylor series; the working precision absorbs the cancellation."""
    total, term = Decimal(0), x
    for k in range(300):
        total += term / (2 * k + 1)
        term *= -x * x / (k + 1)
    return total * 2 / PI.sqrt()


def scaled_tail(x: Decimal) -> Decimal:
    """The standard normal tail beyond x times exp(x^2 / 2); far out, by a continued fraction."""
    if x < 6:
        return (1 - erf(x / Decimal(2).sqrt())) / 2 * (x * x / 2).exp()
    fraction = x
    for k in range(300, 0, -1):
        fraction = x + k / fraction
    return 1 / (fraction * (2 * PI).sqrt())


def unfolded(w: Decimal) -> Decimal:
    """The x for which w is x / (3 + x)."""
    return 3 * w / (1 - w)


def alternating_series(z: Decimal, first: int) -> Decimal:
    """-1 / first! + z / (first + 2)! - ...: what follows the leading terms of sin or cos."""
    terms = (-((-z) ** k) / math.factorial(first + 2 * k) for k in range(40))
    return sum(terms, Decimal(0))


def atanh(x: Decimal) -> Decimal:
    return ((1 + x) / (1 - x)).ln() / 2


def tan_over_angle(z: Decimal) -> Decimal:
    """tan(x) / x, for z = x^2."""
    return (1 + z * alternating_series(z, 3)) / (1 + z * alternating_series(z, 2))


def atan(x: Decimal) -> Decimal:
    """Halves the angle until the Taylor series is quick."""
    if x > Decimal("0.1"):
        return 2 * atan(x / (1 + (1 + x * x).sqrt()))
    return sum((x * (-x * x) ** k / (2 * k + 1) for k in range(40)), Decimal(0))


@dataclass
class Fit:
    name: str
    meaning: str
    target: Function
    weight: Function
    low: float
    high: tuple[float, float]  # for float, for double
    terms: tuple[int, int]


FITS = [
    Fit("kExp", "exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2.",
        lambda r: (r.exp() - 1 - r) / (r * r), abs, -0.3467, (0.3467, 0.3467), (5, 11)),
    Fit("kLog", "2 atanh(s) = 2 s + s^3 P(s^2), for |s| <= 3 - sqrt(8).",
        lambda z: 2 * (atanh(z.sqrt()) / z.sqrt() - 1) / z, abs, 0, (0.0295, 0.0295), (3, 7)),
    Fit("kFineLog", "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2), for |s| <= 3 - sqrt(8).",
        lambda z: 2 * (atanh(z.sqrt()) / z.sqrt() - 1 - z / 3) / (z * z), lambda z: z * z,
        0, (0.0295, 0.0295), (3, 7)),
    Fit("kSin", "sin(r) = r + r^3 P(r^2), for |r| <= pi / 4.",
        lambda z: alternating_series(z, 3), abs, 0, (0.62, 0.62), (3, 6)),
    Fit("kCos", "cos(r) = 1 + r^2 P(r^2), for |r| <= pi / 4.",
        lambda z: alternating_series(z, 2), abs, 0, (0.62, 0.62), (4, 7)),
    Fit("kTan", "tan(r) = r + r^3 P(r^2), for |r| <= pi / 4.",
        lambda z: (tan_over_angle(z) - 1) / z, abs, 0, (0.62, 0.62), (7, 14)),
    Fit("kAsin", "asin(x) = x + x^3 P(x^2), for |x| <= 1 / 2.",
        lambda z: (atan((z / (1 - z)).sqrt()) / z.sqrt() - 1) / z, abs, 0, (0.25, 0.25), (5, 12)),
    Fit("kAtan", "atan(x) = x + x^3 P(x^2), for |x| <= 1.",
        lambda z: (atan(z.sqrt()) / z.sqrt() - 1) / z, abs, 0, (1, 1), (8, 20)),
    Fit("kErf", "erf(x) = 1 - exp(-x - x P(x)), from x = 0 until that rounds to 1.",
        lambda x: -(1 - erf(x)).ln() / x - 1, lambda x: x * (1 / erf(x) - 1), 0, (4, 6), (9, 23)),
    Fit("kNormalTail", "Q(x) = exp(-x^2 / 2) (1 - w) P(w) for w = x / (3 + x), until it vanishes.",
        lambda w: scaled_tail(unfolded(w)) / (1 - w),
        lambda w: (-unfolded(w) ** 2 / 2).exp() + Decimal("0.01"), 0, (0.83, 0.93), (8, 23)),
]  # fmt: skip


def solve(rows: list[list[Decimal]]) -> list[Decimal]:
    """Gauss-Jordan elimination of a positive definite system with its right side appended."""
    for i in range(len(rows)):
        pivot = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[-1] for row in rows]


def minimax(fit: Fit, high: float, terms: int) -> tuple[list[Decimal], Decimal]:
    """Lawson's method: least squares, with ever more emphasis where the error is largest."""
    middle, radius = (high + fit.low) / 2, (high - fit.low) / 2
    nodes = [Decimal(middle + radius * math.cos(math.pi * (i + 0.5) / NODES)) for i in range(NODES)]
    samples = []
    for x in nodes:
        weight = fit.weight(x)
        samples.append([weight * x**k for k in range(terms)] + [weight * fit.target(x)])
    emphasis = [Decimal(1)] * NODES
    for _ in range(ROUNDS):
        pairs = list(zip(emphasis, samples, strict=True))
        normal = [
            [sum((e * s[i] * s[j] for e, s in pairs), Decimal(0)) for j in range(terms + 1)]
            for i in range(terms)
        ]
        found = solve(normal)
        errors = [abs(s[-1] - sum(c * s[k] for k, c in enumerate(found))) for s in samples]
        worst = max(errors)
        emphasis = [e * error / worst for e, error in zip(emphasis, errors, strict=True)]
    return found, worst


def literal(value: Decimal, kind: str) -> str:
    if kind == "double":
        return repr(float(value))
    return f"{struct.unpack('f', struct.pack('f', float(value)))[0]:.9g}F"


def main() -> None:
    getcontext().prec = 90
    print("#pragma once\n\n// Made by scripts/fit_polynomials.py. The constant term comes first.")
    print("namespace tapegrad {\n\ntemplate <class T>\nstruct Polynomials;")
    for which, kind in enumerate(["float", "double"]):
        print(f"\ntemplate <>\nstruct Polynomials<{kind}> {{")
        for fit in FITS:
            found, worst = minimax(fit, fit.high[which], fit.terms[which])
            values = ", ".join(literal(value, kind) for value in found)
            print(f"  /// {fit.meaning} Error {worst:.1e}.")
            print(f"  static constexpr {kind} {fit.name}[] = {{{values}}};")
        print("};")
    print("\n}  // namespace tapegrad")


if __name__ == "__main__":
    main()
