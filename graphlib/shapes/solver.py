"""Decides whether two sizes are equal, and remembers what had to be assumed for that.

The normal form misses some truths (`h//2 + (h + 1)//2` is `h`), so two sizes are called unequal only
with a witness: numbers at which they differ.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import gcd, lcm, prod
from typing import NamedTuple, TypeVar

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size

_T = TypeVar("_T")

_STEPS = (101, 347, 89, 1013, 211, 577, 1499, 67, 829, 163, 2003, 431, 1201)
_RESIDUES_TRIED = 1024


class Multiple(NamedTuple):
    """The numbers that leave `remainder` when divided by `modulus`."""

    modulus: int = 1
    remainder: int = 0


class Verdict(NamedTuple):
    """`equal` is False only with a witness. `needs` and `pins` are what equality newly rests on."""

    equal: bool
    needs: Mapping[str, Multiple] = {}
    pins: Mapping[str, int] = {}
    """The number that a name, or an expression of names, must be."""


EQUAL, UNEQUAL = Verdict(True), Verdict(False)


class Facts:
    """What one run of inference has assumed about the model's size names.

    With `promised`, a name stands for every size. Without it (ONNX and Keras files), names are
    unified as the graph requires.
    """

    def __init__(self, promised: bool = True) -> None:
        self.promised = promised
        self.multiples: dict[str, Multiple] = {}
        self.aliases: dict[str, Size] = {}
        self._mentions: dict[str, set[str]] = {}
        """For a name, the aliases whose value may hold it."""
        self._settled: dict[Size, Verdict] = {}
        self._pinned: set[str] = set()
        """The names in expressions that must be one number, which no alias can record."""

    def copy(self) -> Facts:
        """The same assumptions, for a branch whose own must not outlive it."""
        other = Facts(self.promised)
        other.multiples, other.aliases, other._pinned = {**self.multiples}, {**self.aliases}, {*self._pinned}
        other._mentions = {name: {*aliases} for name, aliases in self._mentions.items()}
        return other

    def equate(self, a: Size, b: Size) -> Verdict:
        """Judge `a == b`, and from now on assume whatever condition that takes."""
        if a == b:
            return EQUAL
        a, b = self.simplify(a), self.simplify(b)
        gap = a - b
        if isinstance(gap, int) or gap is UNKNOWN:
            return Verdict(gap == 0 or gap is UNKNOWN)
        if gap not in self._settled:
            verdict = self._judge(gap)
            if not verdict.equal and not self.promised:
                verdict = self._empty_addend(a, b) or self._unify(gap)
            if verdict.needs or verdict.pins:
                self.multiples.update(verdict.needs)
                self._settled.clear()
                return Verdict(True, _named(verdict.needs), _named(verdict.pins))
            self._settled[gap] = verdict
        return self._settled[gap]

    def simplify(self, size: Size) -> Size:
        """`size` under the assumptions: `16*(h//16)` is `h` once `h` is a multiple of 16."""
        if isinstance(size, int):
            return size
        if self.aliases:
            size = sizes.substitute(size, self.aliases)
        if not self.multiples or isinstance(size, int) or "//" not in size.key:
            return size
        moduli = {name: m.modulus for name, m in self.multiples.items() if m.remainder == 0}
        scaled = sizes.substitute(size, {name: m * sizes.symbol(name) for name, m in moduli.items()})
        terms = []
        for factors, n in sizes.terms_of(scaled).items():
            scale = prod(moduli.get(atom.text, 1) for atom in factors)
            if n % scale or any(atom.kind != "name" for atom in factors):
                return size
            terms.append(n // scale * sizes.product(sizes.symbol(atom.text) for atom in factors))
        return size if scaled is UNKNOWN else sizes.total(terms)

    def _judge(self, gap: Expr) -> Verdict:
        known = {name: self.multiples.get(name, Multiple()) for name in sorted(sizes.names_in(gap))}
        period = lcm(period_of(gap), *(m.modulus for m in known.values()))
        if _vanishes(gap, known, period) or _is_bound(gap, known):
            return EQUAL
        for remainder in range(min(period, _RESIDUES_TRIED)):
            trial = {
                name: Multiple(period, remainder if remainder % m.modulus == m.remainder else m.remainder)
                for name, m in known.items()
            }
            if _vanishes(gap, trial, period):
                _loosen(gap, trial, known, period)
                return Verdict(True, {name: m for name, m in trial.items() if m != known[name]})
        return UNEQUAL

    def _empty_addend(self, a: Size, b: Size) -> Verdict | None:
        """`past + seq` is `seq` while a cache is empty, so a file that needs this can still run."""
        for longer, shorter in (a, b), (b, a):
            name = sizes.name_of(longer - shorter)
            if name and isinstance(shorter, Expr) and name not in sizes.names_in(shorter):
                return self._pin(sizes.symbol(name), 0)
        return None

    def _unify(self, gap: Expr) -> Verdict:
        """Solve `gap == 0` for one name. What can't be solved might still hold, so it passes."""
        if sizes.never_negative(gap - 1) or sizes.never_negative(-gap - 1):
            return UNEQUAL
        names = sorted(sizes.names_in(gap))
        for name in names:  # a common factor is never zero
            reduced = sizes.exact_quotient(gap, sizes.symbol(name))
            if isinstance(reduced, Expr):
                return self._unify(reduced)
        constant = gap.terms.get((), 0)
        common = gcd(*(n for factors, n in gap.terms.items() if factors))
        if constant % common:
            return UNEQUAL
        solutions = {name: value for name in names if (value := _solve(gap, name)) is not None}
        if solutions:
            name = max(solutions, key=lambda n: (n[0] == "?", sizes.never_negative(solutions[n]), len(n), n))
            value = solutions[name]
            self._alias(name, value)
            return Verdict(True, pins={name: value}) if isinstance(value, int) else EQUAL
        side = (gap - constant) // (common if constant < 0 else -common)
        if constant and isinstance(side, Expr) and all(n > 0 for n in side.terms.values()):
            return self._pin(side, abs(constant) // common)
        return EQUAL

    def _alias(self, name: str, value: Size) -> None:
        stale = self._mentions.pop(name, ())
        for old in stale:
            self.aliases[old] = sizes.substitute(self.aliases[old], {name: value})
        self.aliases[name] = value
        for other in sizes.names_in(value):
            self._mentions.setdefault(other, set()).update(stale, (name,))

    def _pin(self, size: Expr, number: int) -> Verdict:
        """`size` must be `number`. That is news only the first time that its names are restricted."""
        names = sizes.names_in(size)
        if names <= self._pinned:
            return EQUAL
        self._pinned |= names
        return Verdict(True, pins={size.text: number})


def _solve(gap: Expr, name: str) -> Size | None:
    """The value of `name` that makes `gap` zero, if `gap` is linear in it."""
    symbol = sizes.symbol(name)
    n = gap.terms.get(next(iter(symbol.terms)), 0)
    rest = n * symbol - gap
    return None if n == 0 or name in sizes.names_in(rest) else sizes.exact_quotient(rest, n)


def _named(conditions: Mapping[str, _T]) -> dict[str, _T]:
    """An anonymous size matches whatever it meets, so a condition on it is assumed in silence."""
    return {name: condition for name, condition in conditions.items() if name[0] != "?"}


def describe_needs(needs: Mapping[str, Multiple]) -> str:
    """
    >>> describe_needs({"height": Multiple(16), "width": Multiple(16)})
    'height and width must be multiples of 16'
    """
    groups: dict[Multiple, list[str]] = {}
    for name, multiple in needs.items():
        groups.setdefault(multiple, []).append(name)
    parts = []
    for (modulus, remainder), names in groups.items():
        what = "a multiple" if len(names) == 1 else "multiples"
        more = f"{remainder} more than " if remainder else ""
        parts.append(f"{' and '.join(names)} must be {more}{what} of {modulus}")
    return ", and ".join(parts)


def period_of(size: Size) -> int:
    """A step in every name after which the rounding in `size` repeats."""
    period = 1
    for factors in sizes.terms_of(size):
        for atom in factors:
            inner = lcm(*map(period_of, atom.operands))
            divisor = atom.operands[1] if atom.kind == "//" else 1
            period = lcm(period, inner * divisor if isinstance(divisor, int) else inner)
    return period


def _points(classes: Mapping[str, Multiple], period: int) -> Iterator[dict[str, int]]:
    """Large values of the names, spread over the remainders that `classes` allows."""
    count = min(max(period // m.modulus for m in classes.values()), 64)
    offsets = (*range(count), *(-n for n in range(1, 4)), *(n * 7919 for n in _STEPS[:6] if count > 1))
    for skew in range(min(len(classes), 3)):
        for trial, offset in enumerate(offsets):
            yield {
                name: period * _STEPS[(trial + 5 * index) % len(_STEPS)] * (1 + index // len(_STEPS))
                + (m.modulus * (offset + skew * index * (trial // 2 + 1))) % period
                + m.remainder
                for index, (name, m) in enumerate(classes.items())
            }


def _vanishes(gap: Size, classes: Mapping[str, Multiple], period: int) -> bool:
    return all(not sizes.value_at(gap, point) for point in _points(classes, period))


def _is_bound(gap: Size, classes: Mapping[str, Multiple]) -> bool:
    """Whether `gap` is zero for small sizes, as `min(seq, 1024) - seq` is. Bounds are assumed."""
    if not any(atom.kind in ("min", "max") for atom in sizes.atoms(gap)):
        return False
    small = (
        {
            name: m.modulus * (2 + (trial + 3 * i) % 7) + m.remainder
            for i, (name, m) in enumerate(classes.items())
        }
        for trial in range(7)
    )
    return all(sizes.value_at(gap, point) == 0 for point in small)


def _loosen(gap: Size, trial: dict[str, Multiple], known: Mapping[str, Multiple], period: int) -> None:
    """Shrink each modulus in `trial` while `gap` stays zero."""
    factors, rest = [], period
    for factor in range(2, 1000):
        while rest % factor == 0:
            factors.append(factor)
            rest //= factor
    for name in reversed(trial):
        for factor in (*factors, rest):
            modulus = trial[name].modulus // factor
            looser = Multiple(modulus, trial[name].remainder % modulus)
            if modulus % known[name].modulus == 0 and _vanishes(gap, {**trial, name: looser}, period):
                trial[name] = looser
