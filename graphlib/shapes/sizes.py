"""Sizes: a plain `int`, or a sum of products of names, floor divisions, minima and maxima.

Arithmetic keeps a normal form, so that a stack of strided layers stays one division:

>>> h = symbol("h")
>>> ((h - 1) // 2 + 1) // 2
(h + 1)//4
>>> 6 * h * symbol("w") // (2 * h)
3*w
>>> h + UNKNOWN
?

`==` compares spelling only. Rules compare sizes through `Check`, which asks `Facts`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from math import gcd
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.base import limits


class Atom(NamedTuple):
    """A factor that cannot be multiplied out."""

    text: str
    kind: str  # "name", "//", "min" or "max"
    operands: tuple[Size, ...] = ()


Product: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Product, int]


class Expr:
    """A size that is not a plain number. Make one with `symbol` and arithmetic."""

    __slots__ = ("terms", "key", "_text")

    def __init__(self, terms: Terms, key: str) -> None:
        self.terms = terms
        self.key = key
        """The normal form, spelt out."""
        self._text = "?" if "?" in key else None if "*" in key else key

    @property
    def text(self) -> str:
        """What users see: a product where it is one, and `?` if it hangs on an anonymous size."""
        if self._text is None:
            from modelviz.graphlib.shapes.factors import factored

            self._text = factored(self)
        return self._text

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: Size) -> Size:
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return self if other == 0 else from_terms(_plus(self.terms, terms_of(other)))

    def __mul__(self, other: Size) -> Size:
        if other == 0 or other == 1:
            return self if other == 1 else 0
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        if isinstance(other, int):
            if 0 < other <= limits.SIZE and _is_only_names(self.key):  # as in 64*batch*seq
                return Expr(dict.fromkeys(self.terms, other), f"{other}*{self.key}")
            return from_terms({factors: n * other for factors, n in self.terms.items()})
        return from_terms(_times(self.terms, other.terms))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)


Size: TypeAlias = int | Expr

UNKNOWN = Expr({}, "?")
"""Any size. It absorbs arithmetic and never proves or disproves an equality."""


def symbol(name: str) -> Expr:
    """The size called `name`, which should be a Python identifier."""
    return Expr({(Atom(name, "name"),): 1}, name)


def anonymous(number: int) -> Expr:
    """A size that a file leaves unnamed. It is followed like a name, and shown as unknown.

    >>> batch = anonymous(0)
    >>> 12 * batch, 12 * batch // batch
    (?, 12)
    """
    return symbol(f"?{number}")


def is_unknown(size: Size) -> bool:
    """Whether `size` can't be put in a user's words: it is `UNKNOWN`, or hangs on an anonymous size."""
    return isinstance(size, Expr) and "?" in size.key


def _key(size: Size) -> str:
    return size.key if isinstance(size, Expr) else str(size)


def terms_of(size: Size) -> Terms:
    if isinstance(size, Expr):
        return size.terms
    return {(): size} if size else {}


def product(sizes: Iterable[Size]) -> Size:
    number = 1
    rest: Size | None = None
    for size in sizes:
        if isinstance(size, int):
            number *= size
        else:
            rest = size if rest is None else rest * size
    return number if rest is None else rest * number


def total(sizes: Iterable[Size]) -> Size:
    """A sum that costs the same for each addend, however many there are."""
    number = 0
    terms: Terms = {(): 0}
    for size in sizes:
        if isinstance(size, int):
            number += size
        elif size is UNKNOWN:
            return UNKNOWN
        else:
            for factors, coefficient in size.terms.items():
                terms[factors] = terms.get(factors, 0) + coefficient
    terms[()] += number
    return from_terms(terms) if len(terms) > 1 else terms[()]


def ceil_divide(a: Size, b: Size) -> Size:
    return floor_divide(a + b - 1, b)


def floor_divide(a: Size, b: Size) -> Size:
    """`a // b`, unknown where `b` is zero."""
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return UNKNOWN
    if isinstance(b, Expr):
        exact = exact_quotient(a, b)
        return _division(a, b) if exact is None else exact
    if isinstance(a, int):
        return a // b
    if b < 0:
        return floor_divide(-a, -b)
    signs = {n > 0 for factors, n in a.terms.items() if factors and n % b}
    if signs == {False}:  # so that padding to a multiple reads (n + 3)//4, and not n - (3*n)//4
        return -floor_divide(b - 1 - a, b)
    whole = from_terms({factors: n // b for factors, n in a.terms.items()})
    rest = {factors: n % b for factors, n in a.terms.items() if n % b}
    if not any(rest):
        return whole
    common = gcd(b, *(n for factors, n in rest.items() if factors))
    rest, b = {factors: n // common for factors, n in rest.items()}, b // common
    for factors, n in sorted(rest.items()):
        if n == 1 and len(factors) == 1 and factors[0].kind == "//":
            inner, divisor = factors[0].operands
            if isinstance(divisor, int):  # (x//d + y)//b is (x + d*y)//(d*b)
                others = from_terms({**rest, factors: 0})
                return whole + floor_divide(inner + divisor * others, divisor * b)
    return whole + _division(from_terms(rest), b)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b` where it is a polynomial with whole coefficients, else None."""
    if a is UNKNOWN or b is UNKNOWN or b == 0:
        return None
    rest, divisor = dict(terms_of(a)), terms_of(b)
    lead = max(divisor, key=_degree_first)
    quotient: Terms = {}
    while rest:
        top = max(rest, key=_degree_first)
        if rest[top] % divisor[lead] or Counter(lead) - Counter(top):
            return None
        factors = tuple(sorted((Counter(top) - Counter(lead)).elements()))
        quotient[factors] = rest[top] // divisor[lead]
        rest = _plus(rest, _times({factors: -quotient[factors]}, divisor))
        rest = {factors: n for factors, n in rest.items() if n}
    return from_terms(quotient)


def minimum(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def never_negative(size: Size) -> bool:
    """Whether `size >= 0` is evident, given that every name is at least 1."""
    return size is not UNKNOWN and (floor := _floor(size)) is not None and floor >= 0


def atoms(size: Size) -> Iterator[Atom]:
    """Every atom in `size`, nested ones too."""
    for factors in terms_of(size):
        for atom in factors:
            yield atom
            for operand in atom.operands:
                yield from atoms(operand)


def names_in(size: Size) -> set[str]:
    if isinstance(size, int):
        return set()
    return {atom.text for atom in atoms(size) if atom.kind == "name"}


def name_of(size: Size) -> str | None:
    """The name, if `size` is nothing but a name."""
    return size.key if isinstance(size, Expr) and size.key.isidentifier() else None


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with the names in `values` replaced."""
    if isinstance(size, int) or size is UNKNOWN:
        return size
    if size.key in values:
        return values[size.key]
    return total(
        n * product(_substitute_atom(atom, values) for atom in factors) for factors, n in size.terms.items()
    )


def value_at(size: Size, numbers: Mapping[str, int]) -> int | None:
    """A quick `substitute` for when every name has a number. None if `size` is unknown, or divides by zero."""
    if isinstance(size, int):
        return size
    if size is UNKNOWN:
        return None
    result = 0
    for factors, n in size.terms.items():
        for text, kind, operands in factors:
            if kind == "name":
                n *= numbers[text]
                continue
            a, b = value_at(operands[0], numbers), value_at(operands[1], numbers)
            if a is None or b is None or (kind == "//" and b == 0):
                return None
            n *= a // b if kind == "//" else min(a, b) if kind == "min" else max(a, b)
        result += n
    return result


def _substitute_atom(atom: Atom, values: Mapping[str, Size]) -> Size:
    if atom.text in values:
        return values[atom.text]
    if atom.kind == "name":
        return symbol(atom.text)
    a, b = (substitute(operand, values) for operand in atom.operands)
    return floor_divide(a, b) if atom.kind == "//" else _extreme(atom.kind, a, b)


def _floor(size: Size) -> int | None:
    """A number that `size` never falls below, if one is evident."""
    least = 0
    for factors, n in terms_of(size).items():
        for atom in factors:
            low = _atom_floor(atom)
            if n < 0 or low is None or (low < 0 and len(factors) > 1):
                return None
            n *= low
        least += n
    return least


def _atom_floor(atom: Atom) -> int | None:
    if atom.kind == "name":
        return 1
    a, b = map(_floor, atom.operands)
    if atom.kind == "max":
        return max((low for low in (a, b) if low is not None), default=None)
    if a is None or b is None:
        return None
    if atom.kind == "min":
        return min(a, b)
    if isinstance(atom.operands[1], int):
        return a // b
    return 0 if a >= 0 and b > 0 else None


def _extreme(kind: str, a: Size, b: Size) -> Size:
    if a is UNKNOWN or b is UNKNOWN:
        return UNKNOWN
    for small, large in (a, b), (b, a):
        if never_negative(large - small):
            return small if kind == "min" else large
    for outer, other in (a, b), (b, a):  # min(min(x, y), y) is min(x, y)
        if any(
            atom.kind == kind and atom.text == _key(outer) and other in atom.operands for atom in atoms(outer)
        ):
            return outer
    a, b = sorted((a, b), key=lambda size: (isinstance(size, int), _key(size)))
    return from_terms({(Atom(f"{kind}({_key(a)}, {_key(b)})", kind, (a, b)),): 1})


def _division(a: Size, b: Size) -> Size:
    if a is UNKNOWN:
        return UNKNOWN
    left, right = (
        text if text.isidentifier() or text.isdigit() else f"({text})" for text in (_key(a), _key(b))
    )
    return from_terms({(Atom(f"{left}//{right}", "//", (a, b)),): 1})


def _degree_first(factors: Product) -> tuple[int, Product]:
    return len(factors), factors


def _as_written(term: tuple[Product, int]) -> tuple[bool, int, Product]:
    factors, n = term
    return n < 0, -len(factors), factors


def _plus(a: Terms, b: Terms) -> Terms:
    return {**a, **{factors: a.get(factors, 0) + n for factors, n in b.items()}}


@lru_cache(maxsize=256)
def _is_only_names(key: str) -> bool:
    """Whether it is a short product of names."""
    return len(key) < 100 and all(map(str.isidentifier, key.split("*")))


def _times(a: Terms, b: Terms) -> Terms:
    result: Terms = {}
    for left, m in a.items():
        for right, n in b.items():
            factors = tuple(sorted(left + right))
            result[factors] = result.get(factors, 0) + m * n
    return result


def from_terms(terms: Terms) -> Size:
    """The sum of `terms`, in the normal form. It may keep them, so they must not be changed later."""
    if 0 in terms.values():
        terms = {factors: n for factors, n in terms.items() if n}
    if not any(terms):
        return terms.get((), 0)
    text = ""
    for factors, n in sorted(terms.items(), key=_as_written) if len(terms) > 1 else terms.items():
        alone = abs(n) == 1 and len(factors) == 1 and (n > 0 or text)
        parts = [f"({atom.text})" if atom.kind == "//" and not alone else atom.text for atom in factors]
        if abs(n) != 1 or not factors:
            parts.insert(0, str(abs(n)))
        text += ((" - " if n < 0 else " + ") if text else "-" * (n < 0)) + "*".join(parts)
        if len(text) > limits.EXPRESSION_CHARACTERS:
            return UNKNOWN
    return Expr(terms, text)
