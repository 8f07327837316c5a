"""Derives the polynomials and split constants of the kernels' maths. Needs mpmath.

python coefficients.py > coefficients.h && clang-format-22 -i coefficients.h
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mpmath import mp  # type: ignore[import-untyped, import-not-found, unused-ignore]

mp.prec = 300
Real = Any
Function = Callable[[Real], Real]
GRID_POINTS = 1000


@dataclass(frozen=True)
class Fit:
    """A polynomial P that minimises the largest |weight * (P - target)| on an interval."""

    name: str
    formula: str
    interval: tuple[Real, Real]
    target: Function
    weight: Function  # turns an error in P into a relative error of the whole formula
    single_terms: int
    double_terms: int


def minimax(fit: Fit, terms: int) -> tuple[list[Real], Real]:
    """Remez's exchange on a Chebyshev grid. Gives the coefficients and their weighted error."""
    low, high = fit.interval
    grid = [
        low + (high - low) * (1 - mp.cospi(mp.mpf(i + 0.5) / GRID_POINTS)) / 2 for i in range(GRID_POINTS)
    ]
    targets = [fit.target(x) for x in grid]
    weights = [abs(fit.weight(x)) for x in grid]
    nodes = [(2 * k + 1) * GRID_POINTS // (2 * terms + 3) for k in range(terms + 1)]
    while True:
        rows = [[grid[i] ** p for p in range(terms)] + [(-1) ** k / weights[i]] for k, i in enumerate(nodes)]
        *coefficients, level = mp.lu_solve(rows, [targets[i] for i in nodes])
        errors = [
            w * (mp.polyval(coefficients[::-1], x) - t)
            for x, t, w in zip(grid, targets, weights, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.001 * abs(level):
            return coefficients, max(sizes)
        large = [i for i in range(GRID_POINTS) if sizes[i] >= 0.999 * abs(level)]
        nodes = [
            max(run, key=sizes.__getitem__) for _, run in groupby(large, [e > 0 for e in errors].__getitem__)
        ]
        while len(nodes) > terms + 1:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


HALF_LN2 = (-0.3467, 0.3467)
# The largest s^2 for s = (m - 1) / (m + 1) with m between sqrt(1/2) and sqrt(2).
LOG_RANGE = (0, 0.02944)
EIGHTH_TURN = (0, 0.7855**2)


def erf_fit(name: str, limit: float, single_terms: int, double_terms: int) -> Fit:
    return Fit(
        name,
        f"erf(a) = -expm1(a P(a)) for a <= {limit}",
        (0, limit),
        lambda a: mp.log(mp.erfc(a)) / a,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        single_terms,
        double_terms,
    )


FITS = [
    Fit(
        "Exp",
        "exp(r) = 1 + r P(r) for |r| <= ln(2)/2",
        HALF_LN2,
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        5,
        0,
    ),
    Fit(
        "Expm1",
        "expm1(r) = r + r^2 P(r) for |r| <= ln(2)/2",
        HALF_LN2,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        5,
        11,
    ),
    erf_fit("Erf", 4, 8, 0),
    erf_fit("Erf", 6, 0, 24),
    Fit(
        "Log",
        "2 atanh(s) = 2s + s^3 P(s^2) for |s| <= 0.1716",
        LOG_RANGE,
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        3,
        7,
    ),
    Fit(
        "LongLog",
        "2 atanh(s) = 2s + 2s^3/3 + s^5 P(s^2) for |s| <= 0.1716",
        LOG_RANGE,
        of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
        0,
        8,
    ),
    Fit(
        "Sin",
        "sin(r) = r + r^3 P(r^2) for |r| <= pi/4",
        EIGHTH_TURN,
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        of_square(lambda r: r**3 / mp.sin(r)),
        3,
        6,
    ),
    Fit(
        "Cos",
        "cos(r) = 1 + r^2 P(r^2) for |r| <= pi/4",
        EIGHTH_TURN,
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        of_square(lambda r: r**2 / mp.cos(r)),
        4,
        7,
    ),
    Fit(
        "Atan",
        "atan(t) = t + t^3 P(t^2) for |t| <= 1",
        (0, 1),
        of_square(lambda t: (mp.atan(t) - t) / t**3),
        of_square(lambda t: t**3 / mp.atan(t)),
        8,
        20,
    ),
]


def single_text(value: Real) -> str:
    return f"{struct.unpack('f', struct.pack('f', value))[0]:.9g}"


def double_text(value: Real) -> str:
    return repr(float(value))


def parts(value: Real, widths: Sequence[int]) -> list[str]:
    """Numbers of the given significant bits whose sum is nearly `value`."""
    texts = []
    for width in widths:
        with mp.workprec(width):
            part = +value
        texts.append(double_text(part))
        value -= part
    return texts


def declare(name: str, comment: str, values: Sequence[str], element: str = "double") -> None:
    print(f"// {comment}\ninline constexpr {element} k{name}[] = {{{', '.join(values)}}};")


def main() -> None:
    print("// Written by coefficients.py. Polynomials start at their constant term; errors are relative.")
    print("#pragma once\n\n#include <cstdint>\n\nnamespace castiron::kernel::math {\n")
    for fit in FITS:
        forms = ("Single", fit.single_terms, single_text), ("Double", fit.double_terms, double_text)
        for width, terms, text in forms:
            if terms:
                coefficients, error = minimax(fit, terms)
                comment = f"{fit.formula}, within {float(error):.1e}"
                declare(f"{fit.name}{width}", comment, [text(c) for c in coefficients])
        print()
    declare("Ln2PartsSingle", "The first part times any exponent is exact.", parts(mp.ln2, [15, 24]))
    declare("Ln2PartsDouble", "Likewise.", parts(mp.ln2, [42, 53]))
    declare("TwoThirdsParts", "To twice a double's precision.", parts(mp.mpf(2) / 3, [53, 53]))
    declare("HalfPiPartsSingle", "To twice a float's precision.", parts(mp.pi / 2, [24, 24]))
    declare("HalfPiPartsDouble", "To twice a double's precision.", parts(mp.pi / 2, [53, 53]))
    declare(
        "HalfPiStepsSingle",
        "All but the last times a count below 2^20 are exact.",
        parts(mp.pi / 2, [33, 53]),
    )
    declare("HalfPiStepsDouble", "Likewise.", parts(mp.pi / 2, [33, 33, 33, 53]))
    with mp.workprec(1400):
        words = [f"{int(mp.ldexp(2 / mp.pi, 64 * k)) % 2**64:#018x}" for k in range(20)]
    declare("TwoOverPiWords", "2/pi in base 2^64, from its integer part on.", words, "uint64_t")
    print("\n}  // namespace castiron::kernel::math")


if __name__ == "__main__":
    main()
