"""Decides what each input is, how large to make it, and what to fill it with."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice, product
from math import prod
from typing import Literal, NamedTuple, TypeAlias
from zlib import crc32

import numpy

from modelviz.graphlib.analysis.training.axes.batch import has_a_strange_name, is_named_batch, is_named_time
from modelviz.graphlib.ir.tape import Elements, Shape, Subject, Work
from modelviz.graphlib.shapes import dtypes

BUDGET = Work(multiply_adds=2e10, activations=1e8, calls=20_000)
"""Of one run. A larger model is run on smaller inputs, and if it takes none, not at all."""
_CHEAP = Work(multiply_adds=3e8, activations=2e6, calls=2_000)
_LENGTH, _IMAGES = 10, (32, 64, 96)
_TOKENS = (range(3, 9), range(1, 3), range(2), range(1))
"""Tried in turn. The lowest ids are often special, but a model may have only two classes."""
_MOST_CONVENTIONS = 6

Kind: TypeAlias = Literal["values", "tokens", "mask", "lengths"]
Shapes: TypeAlias = Mapping[str, Shape]


class Convention(NamedTuple):
    """What a mask holds where a position is real, and where it is padding."""

    real: float
    padding: float


_MARKS_THE_REAL, _MARKS_THE_PADDING, _ADDED = Convention(1, 0), Convention(0, 1), Convention(0, -1e9)


def kind_of(name: str, dtype: str | None, rank: int) -> Kind:
    word = name.lower().rpartition(".")[2]
    if dtype == "bool" or (rank and re.search(r"(^|_)(keep|valid)$|masks?(_\w+)?$", word)):
        return "mask"
    if dtype in dtypes.INEXACT:
        return "values"
    return "lengths" if rank == 1 and re.search(r"(len|lens|lengths?)$", word) else "tokens"


def says_it_marks_padding(name: str) -> bool:
    """`mask` alone may as well choose what to hide from the model, or what the loss counts."""
    return bool(
        re.search(r"pad|att(ention|n)_mask|(^|[_.])(keep|valid)(_mask)?$|(len|lens|lengths?)$", name.lower())
    )


def _conventions_of(name: str, dtype: str | None) -> list[Convention]:
    word, added = name.lower().rpartition(".")[2], [_ADDED] * (dtype in dtypes.INEXACT)
    if re.search(r"key_padding_mask$|is_pad", word):
        return [*added, _MARKS_THE_PADDING]
    if re.search(r"(^|_)(attention_mask|keep|valid)(_mask)?$", word):
        return [_MARKS_THE_REAL, *added]
    return [_MARKS_THE_REAL, _MARKS_THE_PADDING, *added]


class Inputs:
    def __init__(self, subject: Subject, is_guessed: bool, takes_one_sample: bool = False) -> None:
        """`is_guessed` says that we chose the templates, so that their names mean little."""
        self.subject, templates, shapes = subject, subject.templates, subject.shapes
        self.kinds = {name: kind_of(name, each.dtype, len(shapes[name])) for name, each in templates.items()}
        self.masks = frozenset(name for name, kind in self.kinds.items() if kind in ("mask", "lengths"))
        self.batch_axes = {
            name: at
            for name, each in templates.items()
            for at, dim in enumerate(each.dims)
            if is_named_batch(dim)
        }
        self.is_batch_named = bool(self.batch_axes)
        first = next(
            (each.dims[0] for each in templates.values() if each.dims and not takes_one_sample), None
        )
        if not self.is_batch_named and first and not is_named_time(first):
            self.batch_axes = {
                name: 0 for name, each in templates.items() if each.dims and each.dims[0].size == first.size
            }
        self.strange_name = (
            str(first) if first and not self.is_batch_named and has_a_strange_name(first) else None
        )
        self.is_batch_named &= not is_guessed
        self._narrowed = dict.fromkeys(templates, 0)

    # Sizes

    def batch_in(self, shapes: Shapes) -> int:
        return next((shapes[name][at] for name, at in self.batch_axes.items()), 0)

    def with_batch(self, shapes: Shapes, size: int) -> Shapes:
        return {
            name: tuple(size if at == self.batch_axes.get(name) else n for at, n in enumerate(shape))
            for name, shape in shapes.items()
        }

    def another_batch(self, shapes: Collection[Shape]) -> int:
        """A small size that no axis has."""
        return next((n for n in (3, 5, 7) if all(n not in shape for shape in shapes)), 2)

    def shapes_to_try(self) -> Iterator[Shapes]:
        """The smallest first, where the traced ones cost too much. None of them is over the budget."""
        traced = self.subject.shapes
        choices = [traced]
        is_too_large = self.batch_in(traced) > 3 and not self.is_within(traced, _CHEAP)
        if is_too_large or (self.is_batch_named and self.batch_in(traced) < 3):
            choices.insert(0, self.with_batch(traced, self.another_batch(traced.values())))
        if not self.is_within(choices[0], _CHEAP):
            choices[:0] = [each for each in self._shortened(choices[0]) if each != choices[0]]
        return (each for each in choices if self.is_within(each, BUDGET))

    def _shortened(self, shapes: Shapes) -> Iterator[Shapes]:
        """Nothing says which axes are lengths, so the usual ones are tried. Equal sizes stay equal."""
        main = next(
            (shape for name, shape in shapes.items() if len(shape) > 1 and name not in self.masks), ()
        )
        sides = main[1:3] if len(main) == 4 and main[1] == main[2] > main[3] < 5 else main[-2:]
        is_a_signal = len(main) in (2, 3) and main[-1] > 2048
        tries = (
            [dict.fromkeys(sides, side) for side in _IMAGES]
            if len(main) > 3
            else [{n: 2048 if is_a_signal and n > 2048 else _LENGTH} for n in main[1:]]
        )
        for new in tries:
            yield {
                name: tuple(
                    n if at == self.batch_axes.get(name) else min(n, new.get(n, n))
                    for at, n in enumerate(shape)
                )
                for name, shape in shapes.items()
            }

    def work_at(self, shapes: Shapes) -> Work:
        """An estimate, in which all but the number of calls grows with the inputs."""
        old, new = (sum(map(prod, each.values())) for each in (self.subject.shapes, shapes))
        work, ratio = self.subject.work, new / max(old, 1)
        return Work(work.multiply_adds * ratio, max(work.activations * ratio, new), work.calls)

    def is_within(self, shapes: Shapes, limit: Work) -> bool:
        return all(need <= most for need, most in zip(self.work_at(shapes), limit))

    # Values

    def conventions(self) -> Iterator[Mapping[str, Convention]]:
        """Each way in which the masks may be meant, the likeliest first."""
        masks = [name for name, kind in self.kinds.items() if kind == "mask"]
        ways = [_conventions_of(name, self.subject.templates[name].dtype) for name in masks]
        ways = [
            each if self.is_padding_shaped(name) else [*dict.fromkeys([*each, _MARKS_THE_PADDING])]
            for name, each in zip(masks, ways)
        ]
        return (dict(zip(masks, each)) for each in islice(product(*ways), _MOST_CONVENTIONS))

    def is_padding_shaped(self, name: str) -> bool:
        """As `[batch, keys]` and `[batch, 1, 1, keys]` are, and `[queries, keys]` is not."""
        shape, batch = self.subject.shapes[name], self.batch_axes.get(name)
        return batch is not None and sum(n > 1 for at, n in enumerate(shape) if at != batch) == 1

    def narrow(self, names: frozenset[str]) -> bool:
        """Takes fewer different ids for those of `names` that hold ids. False if there is none to narrow."""
        left = [
            n for n in sorted(names) if self.kinds[n] == "tokens" and self._narrowed[n] < len(_TOKENS) - 1
        ]
        for name in sorted(
            left, key=lambda name: ("ids" in name and "type" not in name, self._narrowed[name])
        )[:1]:
            self._narrowed[name] += 1
        return bool(left)

    def filled(self, shapes: Shapes, conventions: Mapping[str, Convention]) -> dict[str, Elements]:
        """Nothing is masked. Floats are between 0 and 1, which suits targets and images too."""
        arrays = {}
        for name, shape in shapes.items():
            generator, kind = numpy.random.default_rng(crc32(name.encode())), self.kinds[name]
            if kind == "values":
                arrays[name] = numpy.asarray(0.05 + 0.9 * generator.random(shape, numpy.float32))
            elif kind == "tokens":
                ids = _TOKENS[self._narrowed[name]]
                arrays[name] = numpy.asarray(generator.integers(ids.start, ids.stop, shape))
            elif kind == "mask":
                arrays[name] = numpy.full(shape, conventions[name].real, numpy.float32)
            else:
                arrays[name] = numpy.full(shape, self.length_for(name, shapes))
        return arrays

    def length_for(self, name: str, shapes: Shapes) -> int:
        """That of the sequence whose name is most like `name`."""
        sequences = [each for each, shape in shapes.items() if len(shape) > 1 and each not in self.masks]
        best = max(sequences, key=lambda each: each[:3] == name[:3], default=None)
        return shapes[best][0 if self.batch_axes.get(best) == 1 else 1] if best else 1

    def changed(self, name: str, array: Elements, axis: int, where: slice) -> Elements:
        """`array`, with other values at `where` along `axis`."""
        part = (*[slice(None)] * axis, where)
        array = array.copy()
        if self.kinds[name] == "tokens":
            ids = _TOKENS[self._narrowed[name]]
            array[part] = ids.start + (array[part] - ids.start + 1) % len(ids)
        elif self.kinds[name] == "values":  # skewed, so that means and extremes change too
            array[part] = 0.01 + 0.98 * numpy.random.default_rng(1).random(array[part].shape) ** 2
        return array
