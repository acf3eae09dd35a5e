"""Writes a size as a product where it is one, since `(h - 2)*(w - 2)` reads better than `h*w - 2*h - 2*w + 4`."""

from __future__ import annotations

from math import gcd

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Expr, Size


def factored(size: Expr) -> str:
    """
    >>> h, w = sizes.symbol("h"), sizes.symbol("w")
    >>> 16 * (h - 2) * (w // 2 + 1), h * w + 1, 2 * h + 2
    (16*(h - 2)*(w//2 + 1), h*w + 1, 2*h + 2)
    """
    if len(size.terms) == 1 or all(len(atoms) < 2 for atoms in size.terms):
        return size.key
    number, rest = _split_number(size)
    factors = _factors(rest)
    if len(factors) < 2 or number < 0:
        return size.key
    texts = sorted((str(factor) for factor in factors), key=lambda text: (not text.isidentifier(), text))
    parts = [text if text.isidentifier() or _is_call(text) else f"({text})" for text in texts]
    return "*".join(parts if number == 1 else [str(number), *parts])


def _is_call(text: str) -> bool:
    return text.startswith(("min(", "max(")) and text.count("(") == 1 and text.endswith(")")


def _split_number(size: Size) -> tuple[int, Size]:
    """The largest number that divides every term, with the sign of the leading term, and what is left."""
    terms = sizes.terms_of(size)
    number = gcd(*terms.values())
    if terms[max(terms, key=lambda atoms: (len(atoms), terms[atoms] > 0))] < 0:
        number = -number
    return number, sizes.from_terms({atoms: n // number for atoms, n in terms.items()})


def _factors(size: Size) -> list[Size]:
    """If `size` is `a*x + b` and `a` divides `b`, then `a` is a factor. Each atom is tried as `x`."""
    terms = sizes.terms_of(size)
    for atom in sorted({atom for atoms in terms for atom in atoms}):
        alone = sizes.from_terms({(atom,): 1})
        with_it = sizes.from_terms({atoms: n for atoms, n in terms.items() if atom in atoms})
        _, beside = _split_number(sizes.exact_quotient(with_it, alone) or 1)
        for factor in alone, beside:
            rest = sizes.exact_quotient(size, factor)
            if isinstance(factor, Expr) and isinstance(rest, Expr):
                return [*_factors(factor), *_factors(rest)]
    return [size]
