#!/usr/bin/env python3
"""Prints ops/src/maths/kernels/polynomials.h: near-minimax fits for the vector maths."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, getcontext
from fractions import Fraction
from functools import cache
from statistics import NormalDist

Function = Callable[[Decimal], Decimal]
PI = Decimal("3.14159265358979323846264338327950288419716939937510")
DIGAMMA_ROOT = Decimal("1.4616321449683623412626595423257213284681962040064")
HALF = Decimal("0.5")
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


def erfc_excess(v: Decimal) -> Decimal:
    """((1 + 2 x) exp(x^2) erfc(x) - 1) / w, for the x that makes w = (v + 1) / 2."""
    w = (v + 1) / 2
    x = unfolded(w)
    return ((1 + 2 * x) * 2 * scaled_tail(x * Decimal(2).sqrt()) - 1) / w


def erfinv_at_depth(w: Decimal) -> Decimal:
    """erfinv(x) for w = -log(1 - x^2), by Newton's method."""
    x = (1 - (-w).exp()).sqrt()
    y = Decimal(-NormalDist().inv_cdf(float((1 - x) / 2)) / math.sqrt(2))
    for _ in range(2):
        y -= (erf(y) - x) * PI.sqrt() / 2 * (y * y).exp()
    return y


def erfinv_growth(w: Decimal) -> Decimal:
    return (erfinv_at_depth(w) / (1 - (-w).exp()).sqrt() - PI.sqrt() / 2) / w


@cache
def bernoulli(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction(0))
    return -earlier / (n + 1) if n else Fraction(1)


def stirling_remainder(x: Decimal) -> Decimal:
    """lgamma(x) less (x - 1/2) log(x) - x + log(2 pi) / 2, for a large x."""
    terms = ((bernoulli(n) / (n * (n - 1)), x ** (1 - n)) for n in range(2, 60, 2))
    return sum((b.numerator * power / b.denominator for b, power in terms), Decimal(0))


def stirling(x: Decimal) -> Decimal:
    return (x - HALF) * x.ln() - x + (2 * PI).ln() / 2


def lgamma(x: Decimal) -> Decimal:
    rising = math.prod((x + k for k in range(100)), start=Decimal(1))
    return stirling(x + 100) + stirling_remainder(x + 100) - rising.ln()


def derivative(f: Function) -> Function:
    step = Decimal("1e-20")
    return lambda x: (f(x + step) - f(x - step)) / (2 * step)


digamma = derivative(lgamma)
trigamma = derivative(digamma)


def digamma_rest(x: Decimal) -> Decimal:
    return digamma(x) / (x - DIGAMMA_ROOT) - 1 / (x * DIGAMMA_ROOT)


def unweighted(_: Decimal) -> Decimal:
    return Decimal(1)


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
    Fit("kErfc", "erfc(x) = exp(-x^2) (1 + w P(2 w - 1)) / (1 + 2 x), for the same w.",
        erfc_excess, lambda v: (v + 1) / 2, -1, (0.56, 0.81), (10, 23)),
    Fit("kErfinv", "erfinv(x) / x = sqrt(pi) / 2 + w P(w - 3), for w = -log(1 - x^2) <= 6.25.",
        lambda v: erfinv_growth(v + 3), lambda v: (v + 3) / (v / 4 + 2),
        -3, (3.25, 3.25), (11, 23)),
    Fit("kErfinvTail", "erfinv(x) = s + P(s - 3.5), for s = sqrt(w) beyond that.",
        lambda v: erfinv_at_depth((v + 7 * HALF) ** 2) - v - 7 * HALF, unweighted,
        -1, (0.5, 2.51), (7, 28)),
    Fit("kLgamma", "lgamma(2 + t) = digamma(2) t + t^2 P(t), for |t| <= 1 / 2.",
        lambda t: (lgamma(2 + t) / t - digamma(Decimal(2))) / t, abs, -0.5, (0.5, 0.5), (8, 17)),
    Fit("kStirling", "lgamma(x) = Stirling's formula + P(1 / x^2) / x, from x = 5 / 2.",
        lambda z: (lgamma(1 / z.sqrt()) - stirling(1 / z.sqrt())) / z.sqrt(), Decimal.sqrt,
        0, (0.16, 0.16), (4, 12)),
    Fit("kDigamma", "digamma(x) = (x - r) (1 / (r x) + P(x - 5 / 4)) for its root r, up to 5 / 2.",
        lambda v: digamma_rest(v + Decimal("1.25")), lambda v: v + Decimal("1.5"),
        -1.25, (1.25, 1.25), (15, 32)),
    Fit("kFarDigamma", "digamma(y + 1 / 2) = log(y) + z P(z) for z = 1 / y^2, from y = 2.",
        lambda z: (digamma(1 / z.sqrt() + HALF) + z.ln() / 2) / z, abs, 0, (0.25, 0.25), (4, 15)),
    Fit("kFarTrigamma", "trigamma(y + 1 / 2) = (1 + z P(z)) / y for z = 1 / y^2, from y = 5 / 2.",
        lambda z: (trigamma(1 / z.sqrt() + HALF) / z.sqrt() - 1) / z, abs,
        0, (0.16, 0.16), (4, 14)),
    Fit("kSinPi", "sin(pi t) / pi = t + t^3 P(t^2), for |t| <= 1 / 2.",
        lambda z: PI * PI * alternating_series(PI * PI * z, 3), abs, 0, (0.25, 0.25), (4, 8)),
    Fit("kCotPi", "pi cot(pi t) = 1 / t + t P(t^2), for |t| <= 1 / 2.",
        lambda z: (1 / tan_over_angle(PI * PI * z) - 1) / z, Decimal.sqrt,
        0, (0.25, 0.25), (7, 15)),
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
