"""The numbers that named sizes are first tried at: far apart, and with different remainders."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor

Scale: TypeAlias = Literal["tiny", "small", "near", "round", "middle", "odd", "large", "huge"]

_SCALES: tuple[Scale, ...] = ("tiny", "small", "near", "round", "middle", "odd", "large", "huge")
_BATCH = ((2, 2), (3, 4), (6, 4), (8, 8), (10, 12), (37, 6), (132, 24), (1100, 312))
_LENGTH = ((5, 2), (13, 6), (30, 4), (64, 32), (150, 28), (379, 34), (996, -120), (25020, -5016))
_IMAGE = ((37, 4), (131, 18), (174, 16), (256, 64), (322, 60), (471, 38), (612, 120), (4036, -1032))
"""For each scale, the size of the first name of a kind, and the step to each further name. Some steps are
negative, so that no name is always the larger of two."""


class TrialSizes:
    def __init__(self, templates: Iterable[Tensor]) -> None:
        kinds: dict[str, tuple[tuple[int, int], ...]] = {}
        for template in templates:
            for at, dim in enumerate(template.dims):
                for name in sorted(sizes.names_in(dim.size)):
                    if at or name not in kinds:
                        kinds[name] = _BATCH if not at else _IMAGE if len(template.dims) > 3 else _LENGTH
        self._kinds = kinds
        self.names = list(kinds)
        self.batches = [name for name, kind in kinds.items() if kind is _BATCH]

    def at(self, scale: Scale) -> Mapping[str, int]:
        binding: dict[str, int] = {}
        for position, (name, kind) in enumerate(self._kinds.items()):
            first, step = kind[_SCALES.index(scale)]
            earlier = list(self._kinds.values())[:position].count(kind)
            number = first + (step * earlier if earlier < 4 else abs(step) * earlier)
            while number in binding.values():
                number += 2
            binding[name] = number
        return binding
