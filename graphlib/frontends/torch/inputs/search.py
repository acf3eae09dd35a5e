"""Seeks inputs that a module accepts. Each trial says where it stopped and why, and that suggests the next."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeAlias

from torch import nn

from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.inputs.seeds import BATCH, EXACT_SIZES, Seeds
from modelviz.graphlib.frontends.torch.inputs.trial import Position, Trial, Trials
from modelviz.graphlib.shapes.tensor import Dim, Tensor

MOST_TRIALS = 48
_LARGEST_SIZE = 2**17
_ROUNDINGS = 8

Guess: TypeAlias = Mapping[str, Any]
"""For each argument, a template or a plain value."""


class Sought(NamedTuple):
    request: Request
    trial: Trial
    is_the_models_fault: bool = False
    """No input gets through, for a reason that doesn't hang on our guesses."""


class Search:
    def __init__(self, module: nn.Module, method: str, given: Request, numbers: Mapping[str, Any]) -> None:
        """`numbers` are those that the module was built with, by name."""
        self.trials = Trials(module, method)
        signature = Signature(module, given.values, method)
        self._names, self._values = signature.missing({}), given.values
        self._seeds = Seeds(module, signature, numbers)
        stated = (each for key, each in numbers.items() if EXACT_SIZES.fullmatch(key))
        self._stated = {
            size for each in stated for size in (each if isinstance(each, tuple | list) else [each])
        }
        self._numbers = self._stated | {each for each in numbers.values() if type(each) is int}
        self._tried: list[tuple[Guess, Trial]] = []

    def run(self, starts: Sequence[Guess] = ()) -> Sought:
        """Best first: it goes on from the trial that got furthest, with the likeliest change to it."""
        order = count()
        waiting = [(-math.inf, 0, next(order), each) for each in (*starts, self._after({}))]
        seen: set[str] = set()
        while waiting and len(self._tried) < MOST_TRIALS:
            _, cost, _, guess = heapq.heappop(waiting)
            if repr(guess) in seen:
                continue
            seen.add(repr(guess))
            trial = self.trials.make(self._request(guess), is_a_guess=True)
            if not trial.failure and not (trial := self._with_another_batch(guess, trial)).failure:
                return Sought(self._request(guess), trial)
            furthest = max((each.progress for _, each in self._tried), default=-1)
            self._tried.append((guess, trial))
            if trial.is_hopeless:
                break
            is_further = trial.progress > furthest
            for price, changed in self._changes(guess, trial, is_further):
                total = price + (0 if is_further else cost + 1)
                credit = _credit(max(trial.progress, furthest / 2), total)
                heapq.heappush(waiting, (-credit, total, next(order), changed))
        guess, trial = max(self._tried, key=lambda pair: pair[1].progress)
        return Sought(self._request(guess), trial, self._is_the_models_fault(guess, trial))

    def _request(self, guess: Guess) -> Request:
        plain = {name: each for name, each in guess.items() if not isinstance(each, Tensor)}
        return Request(
            {name: each for name, each in guess.items() if name not in plain},
            values={**self._values, **plain},
        )

    def _with_another_batch(self, guess: Guess, trial: Trial) -> Trial:
        """A guess may pass only because the batch happens to be as long as another axis."""
        if trial.is_costly:
            return trial
        places = [(name, at) for name, x in _tensors(guess) for at, dim in enumerate(x.dims) if dim == BATCH]
        other = self.trials.make(self._request(_resized(guess, dict.fromkeys(places, 3))))
        return other._replace(sizes=()) if other.failure and not other.is_hopeless else trial

    def _after(self, start: Guess) -> Guess:
        """`start`, with the likeliest guess for each argument that it lacks."""
        guess = dict(start)
        for name in (name for name in self._names if name not in start):
            guess[name] = self._seeds.for_argument(name, next((x for _, x in _tensors(guess)), None))[0]
        return guess

    # What to try next

    def _changes(self, guess: Guess, trial: Trial, is_further: bool) -> Iterator[tuple[int, Guess]]:
        """Each with its price: the less likely, the higher."""
        hunches = self._hunches(guess, trial) if is_further else ()
        for price, sizes in (
            () if trial.is_about_axes and not trial.sizes else (*self._repairs(guess, trial), *hunches)
        ):
            if all(0 < size <= _LARGEST_SIZE for size in sizes.values()) and not self._is_stated(
                guess, sizes, trial
            ):
                twins = {twin: size for place, size in sizes.items() for twin in _twins(guess, place)}
                yield from ((price, _resized(guess, each)) for each in (twins, sizes))
        first, template = next(_tensors(guess), ("", None))
        suspects = [name for name in reversed(list(guess)) if name in trial.suspects]
        for name in (each for each in guess if each in self._names):
            handicap = (suspects.index(name) if name in suspects else 4) + 2 * (not trial.is_about_axes)
            handicap += 2 * (name == first and trial.has_passed_a_layer) + 2 * (not is_further)
            earlier = dict(list(guess.items())[: list(guess).index(name)])
            seeds = self._seeds.for_argument(name, None if name == first else template)
            is_of_the_right_kind = trial.has_passed_a_layer and not (trial.is_about_axes or trial.sizes)
            alike = [each for each in seeds if _kind_of(each) == _kind_of(guess[name])] * is_of_the_right_kind
            for rank, seed in (*enumerate(alike), *enumerate(_one_of_each_kind_first(seeds, guess[name]))):
                yield (
                    handicap + rank,
                    self._after({**earlier, name: seed}) if name == first else {**guess, name: seed},
                )

    def _repairs(self, guess: Guess, trial: Trial) -> Iterator[tuple[int, dict[Position, int]]]:
        """New sizes for the axes that the offending size comes from, as if it were their sum or their product."""
        for price, (got, wanted, sources) in enumerate(trial.sizes):
            old = {place: size for place in sources if (size := _free_size(guess, place))}
            if not old:  # Python may have carried the size, as einops does
                old = {
                    place: got for place in _places(guess, trial.suspects) if _free_size(guess, place) == got
                }
            for place, size in reversed(old.items()):
                if size == got or size * wanted % got == 0:
                    yield price + (size != got), {place: size * wanted // got}
                yield price + 1, {place: size + wanted - got}
            if len(old) > 1 and sum(old.values()) == got:
                yield price, {place: (wanted + at) // len(old) for at, place in enumerate(reversed(old))}
            if old and len(set(old.values())) == 1:
                size = max(old.values())
                ranks = {name for name, _ in old}
                scaled = size * (wanted / got) ** (len(ranks) / len(old))
                yield price + (len(old) == 1), dict.fromkeys(old, round(scaled))
                yield price + 1, dict.fromkeys(old, round(scaled / _ROUNDINGS) * _ROUNDINGS)

    def _hunches(self, guess: Guess, trial: Trial) -> Iterator[tuple[int, dict[Position, int]]]:
        """Sizes that the complaint names, multiples of those, and larger ones."""
        free = {place: size for place in _places(guess, trial.suspects) if (size := _free_size(guess, place))}
        numbers = [
            number for number in map(int, re.findall(r"(?<![\w.])\d+\b", trial.complaint)) if number > 1
        ]
        for place, size in reversed(free.items()) if not trial.sizes else ():
            for number in (each for each in dict.fromkeys(numbers) if each not in free.values()):
                yield 1 + 3 * (size not in numbers), {place: number}
                yield 3 + 3 * (size not in numbers), {place: math.ceil(size / number) * number}
        lengths = {
            place: size for place, size in free.items() if place[1] > 1 or len(guess[place[0]].dims) == 3
        }
        for price, times in (2, 4), (4, 2):  # too small for a kernel, or no multiple of a stride
            for size in set(lengths.values()) if not trial.sizes or trial.has_passed_a_layer else ():
                grown = 2 ** math.ceil(math.log2(size)) * times
                yield (
                    price + 2 * bool(trial.sizes),
                    {place: grown for place in lengths if lengths[place] == size},
                )

    def _is_stated(self, guess: Guess, sizes: Mapping[Position, int], trial: Trial) -> bool:
        """The size that the model was built for is not ours to bend until a layer further on fits."""
        first = next(_tensors(guess))[0]
        bent = {_free_size(guess, place) for place in sizes if place[0] == first}
        return trial.has_passed_a_layer and trial.is_a_layers and not bent.isdisjoint(self._stated)

    # Whose fault it is

    def _is_the_models_fault(self, guess: Guess, trial: Trial) -> bool:
        """A layer gets a size that other layers set, or one that follows from the size that the model was built for."""
        if trial.is_a_misbuilt_layer:
            return True
        if not (trial.is_a_layers and trial.has_passed_a_layer and trial.sizes):
            return False
        sources = {place for _, _, places in trial.sizes for place in places}
        if not sources:
            alike = (each for _, each in self._tried if each.progress == trial.progress)
            is_echoed = any(_free_size(guess, place) == trial.sizes[0][0] for place in _places(guess, guess))
            return not is_echoed and all(each.sizes == trial.sizes for each in alike)
        is_worked_out = all(got not in self._stated for got, _, places in trial.sizes if places)
        only = len(list(_tensors(guess))) == 1
        sizes = {_free_size(guess, place) for place in sources} - {None}
        return only and is_worked_out and sizes <= self._numbers and not sizes.isdisjoint(self._stated)


def _credit(progress: float, price: int) -> float:
    """A dead end must not use up every trial, so an unlikely change loses to a likely one from further back."""
    return math.log2(progress + 1) - price / 2


def _one_of_each_kind_first(seeds: Sequence[Any], present: Any) -> list[Any]:
    """A wrong size can be repaired, so another dtype or number of axes is worth more than another size."""
    met = Counter([_kind_of(present)])

    def turn(seed: Any) -> int:
        met[_kind_of(seed)] += 1
        return min(met[_kind_of(seed)], 2)

    return sorted((seed for seed in seeds if seed != present), key=turn)


def _kind_of(seed: Any) -> object:
    return (seed.dtype, seed.rank) if isinstance(seed, Tensor) else type(seed)


def _tensors(guess: Guess) -> Iterator[tuple[str, Tensor]]:
    return ((name, each) for name, each in guess.items() if isinstance(each, Tensor))


def _places(guess: Guess, names: Collection[str]) -> list[Position]:
    return [(name, at) for name, x in _tensors(guess) if name in names for at in range(len(x.dims))]


def _free_size(guess: Guess, place: Position) -> int | None:
    dim = guess[place[0]].dims[place[1]] if place[0] in guess else BATCH
    return dim.size if isinstance(dim.size, int) and dim.name != BATCH.name else None


def _twins(guess: Guess, place: Position) -> Iterator[Position]:
    """The axes that have the same size, and so are likely to be the same one."""
    size = _free_size(guess, place)
    return (each for each in _places(guess, guess) if _free_size(guess, each) == size)


def _resized(guess: Guess, sizes: Mapping[Position, int]) -> Guess:
    def dims_of(name: str, x: Tensor) -> tuple[Dim, ...]:
        return tuple(dim._replace(size=sizes.get((name, at), dim.size)) for at, dim in enumerate(x.dims))

    return {**guess, **{name: x._replace(dims=dims_of(name, x)) for name, x in _tensors(guess)}}
