"""Spells a template for a picture: under the conditions that the check assumes, and less what is hidden."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from math import gcd

from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor
from modelviz.render.picture.view import Detail
from modelviz.render.text.styled import clipped

_LARGE = 2**20 * 3**4 * 5**4 * 7**2
"""A size that every usual stride divides."""

_BATCH = ("batch", "b", "B", "bs", "batch_size", "N")


class Templates:
    def __init__(self, report: Report, hide: tuple[Detail, ...] = ()) -> None:
        self._multiples = report.multiples
        self._report = report
        self._hide = hide
        self._is_imported = not report.model.dialect.is_native

    def whole(self, tensor: Tensor) -> str:
        text = str(self._simplified(tensor))
        dtype, bracket, shape = text.partition("[")
        kept = "" if "dtypes" in self._hide else dtype, "" if "shapes" in self._hide else bracket + shape
        return clipped("".join(kept), 160)

    def sizes(self, tensor: Tensor) -> tuple[str, ...]:
        shape = self._simplified(tensor).shape
        return ("...",) if shape is None else tuple(map(str, shape))

    def brief(self, tensor: Tensor, with_batch: bool = False) -> str:
        """As a paper writes it: `64×56×56`."""
        if "shapes" in self._hide or tensor.shape is None:
            return ""
        spelt = (self._uncapped.get(size, size) for size in self.sizes(tensor))
        if self._is_imported and not with_batch:
            if tensor.rank == 1 and self._for_one_sample(self.sizes(tensor)[0])[0] in ("?", *_BATCH[:-1]):
                return ""
            ratios = map(_as_a_ratio, self._simplified(tensor).shape or ())
            spelt = (size if "//" not in size else ratio or size for size, ratio in zip(spelt, ratios))
        words = [f"({size})" if " " in re.sub(r"^\w+\([^()]*\)$", "", size) else size for size in spelt]
        if self._is_imported and not with_batch and len(words) > 1:
            words[:1] = self._for_one_sample(words[0])
        is_a_batch = len(words) > 1 and words[0] in _BATCH and words[0] not in words[1:]
        is_a_batch = is_a_batch or (len(words) > 1 and words[0] == self._batch_size)
        if not with_batch and (is_a_batch or (self._is_imported and len(words) > 2 and words[0] == "1")):
            del words[0]
        elif self._is_imported and not with_batch and len(words) > 2 and words.count("batch") == 1:
            words.remove("batch")
        if self._is_imported and not with_batch and "?" in words:
            return _without_unknowns(self.sizes(tensor))
        if self._is_imported:
            words = [re.sub(r"^(\d+)\*(\w+)$", _as_a_multiple, word) for word in words]
        return clipped("×".join(words)) or "scalar"

    @cached_property
    def _batch_size(self) -> str | None:
        """The small number that the inputs and first output of an imported model of images or sequences begin with."""
        results = (self.sizes(output.tensor) for output in self._report.outputs[:1])
        firsts = {shape[0] for shape in (*self._inputs, *results) if shape}
        has_one = self._is_imported and any(len(shape) > 2 for shape in self._inputs) and len(firsts) == 1
        return min(firsts) if has_one and firsts <= {"1", "2", "4", "8"} else None

    def is_plain(self, tensor: Tensor) -> bool:
        """Whether a reader can tell its axes. Past three, they begin with the batch and are no more than usual."""
        shape, inputs = self.sizes(tensor), self._inputs
        if any(len(self._for_one_sample(size)) > 1 for size in shape[1:]):
            return False
        if len(shape) < 4:
            return True
        has_a_batch = self._for_one_sample(shape[0])[0] in {"1", *(each[0] for each in inputs if each)}
        return has_a_batch and len(shape) <= max([4, *map(len, inputs)])

    @staticmethod
    def _for_one_sample(first: str) -> list[str]:
        """An axis that merges the batch with another is those two."""
        factors = first.split("*")
        batch = [factor for factor in factors if factor in _BATCH]
        return [*batch, *(f for f in factors if f not in _BATCH)] if len(batch) == 1 else [first]

    @cached_property
    def _inputs(self) -> list[tuple[str, ...]]:
        inputs = (entry for entry in self._report.nodes.values() if entry.node.op.kind == "input")
        return [self.sizes(entry.result.outputs[0]) for entry in inputs]

    @cached_property
    def _uncapped(self) -> dict[str, str]:
        """`min(seq, 512)` is `seq` if the two are added, as they are after a table of positions is sliced."""
        found = {}
        for node, edges, result in self._report.nodes.values():
            for edge in edges if node.op.kind == "add" and result.outputs else ():
                ends = self.sizes(self._report.carried(edge)), self.sizes(result.outputs[0])
                for term, total in zip(*map(reversed, ends)):
                    if re.fullmatch(rf"min\({re.escape(total)}, \d\d+\)", term):
                        found[term] = total
        return found

    def _simplified(self, tensor: Tensor) -> Tensor:
        if not self._multiples or "//" not in str(tensor):
            return tensor
        dims = (dim._replace(size=simplified(dim.size, self._multiples)) for dim in tensor.dims)
        return tensor._replace(dims=tuple(dims))


def _as_a_multiple(product: re.Match[str]) -> str:
    """`8T`, or `(8 frames)`."""
    count, name = product.groups()
    return f"{count}{name}" if len(name) == 1 else f"({count} {name})"


def _without_unknowns(shape: Sequence[str]) -> str:
    """What is worth saying of a shape that has some. One letter would say that the lengths of all layers are equal.

    >>> _without_unknowns(("?", "4")), _without_unknowns(("1", "32", "?")), _without_unknowns(("1", "?", "?"))
    ('n×4', '32×…', '')
    """
    own = shape[1:] if len(shape) > 2 else shape
    unknown = "n" if len(shape) == 2 else "…"
    return "×".join(own).replace("?", unknown) if len(own) > 1 and own.count("?") == 1 else ""


def _as_a_ratio(size: Size) -> str:
    """A formula that rounds one name, as the fraction of that name which it is about.

    >>> n = sizes.symbol("n")
    >>> _as_a_ratio(n // 4), _as_a_ratio((n + 1) // 2), _as_a_ratio(512 * ((n + 511) // 512))
    ('n/4', '≈n/2', '≈n')
    """
    if len(names := sizes.names_in(size)) != 1:
        return ""
    (name,) = names
    large, larger = (sizes.value_at(size, {name: _LARGE * times}) or 0 for times in (1, 2))
    ratio = Fraction(larger - large, _LARGE)
    if ratio.numerator != 1 or abs(large - ratio * _LARGE) > 1000:
        return ""
    is_floored = size == sizes.symbol(name) // ratio.denominator
    return "≈" * (not is_floored) + (name if ratio == 1 else f"{name}/{ratio.denominator}")


def simplified(size: Size, multiples: Mapping[str, int]) -> Size:
    """`size`, given that each name is a multiple of its number.

    >>> h = sizes.symbol("H")
    >>> simplified(2 * ((h + 31) // 32), {"H": 32}), simplified((h + 31) // 32, {"H": 16})
    (H//16, (H + 31)//32)
    """
    if isinstance(size, int) or sizes.is_unknown(size) or "//" not in size.text:
        return size
    scaled = sizes.substitute(size, {name: each * sizes.symbol(name) for name, each in multiples.items()})
    terms = []
    for atoms, count in sizes.terms_of(scaled).items():
        if any(atom.kind != "name" for atom in atoms):
            return size
        factors = []
        for atom in atoms:
            common = gcd(count, multiples.get(atom.text, 1))
            factors.append(sizes.symbol(atom.text) // (multiples.get(atom.text, 1) // common))
            count //= common
        terms.append(count * sizes.product(factors))
    return sizes.total(terms)
