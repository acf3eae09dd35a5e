"""Traces a program, with as many of its size names kept as symbols as JAX allows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from modelviz.graphlib.analysis.training.axes.batch import is_named_batch
from modelviz.graphlib.frontends.jax.program import Leaf, Program
from modelviz.graphlib.frontends.jax.templates import abstract
from modelviz.graphlib.frontends.jax.trace.data import Call, Failure, Note, Trace, Value
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener
from modelviz.graphlib.frontends.jax.trace.recorder import Recorder
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Dim, Tensor

_BATCHES = (3, 5, 7)
_TRIALS = ((13, 17, 19, 23, 29), (96, 160, 224, 288, 352), (64, 64, 64, 64, 64))
"""For the other names. A model may need multiples of 32, or a square."""
_BOUNDS = re.compile(r"min\((\w+), (\d+)\)|'(\w+)' (?:<=|>) '(\d+)'|min\((\d+), (\w+)\)")
_MOST_BOUNDS = 4


class Traced(NamedTuple):
    """A jaxpr, and what is needed to read it."""

    jaxpr: Any
    leaves: list[Leaf]
    names: list[str | None]
    """Those of the results. The jaxpr's other outputs are the state."""
    notes: list[Note]
    failures: list[Note]
    dims: Mapping[str, Any]
    is_mapped: bool
    obstacle: Failure | None = None
    """Why some names had to become numbers."""

    @property
    def failure(self) -> Failure | None:
        return self.failures[0].failure if self.failures else None

    def flattened(self, opens_all: bool = True) -> Trace:
        arguments = [
            Value(name.aval, leaf=leaf, is_data=leaf.role == "input", is_learned=leaf.role == "weight")
            for name, leaf in zip(self.jaxpr.jaxpr.invars, self.leaves)
        ]
        flattener = Flattener(self.notes, opens_all)
        ends = flattener.walk(self.jaxpr, arguments)
        calls = flattener.finish(ends)
        failures = [call.note.failure for call in calls if call.note and call.note.failure]
        for note in self.failures:  # one inside a transform that it ended has left no equations
            if note.failure and not any(_is_the_same(each, note.failure) for each in failures):
                failures.append(note.failure)
                calls.append(Call(note.kind, (), note.failure.lines, note))
        outputs = [each for each in zip(self.names, ends) if not each[1].is_key]
        classes = list(dict.fromkeys(type(note.module) for note in self.notes if note.module))
        return Trace(arguments, calls, outputs, ends[len(self.names) :], failures, classes)


def trace(
    program: Program, templates: Mapping[str, Tensor], dims: Mapping[str, Any], is_mapped: bool
) -> Traced:
    recorder, names = Recorder(dims, bool(program.library)), list[str | None]()
    arrays = {name: abstract(name, each, dims) for name, each in templates.items()}

    function: Callable[..., Any]

    def flat(*given: Any) -> list[Any]:
        result, state = function(*given)
        pairs = jax.tree_util.tree_leaves_with_path(result)
        names.extend(jax.tree_util.keystr(path, simple=True, separator=".") or None for path, _ in pairs)
        return [*(each for _, each in pairs), *state]

    with warnings.catch_warnings(action="ignore"), recorder.watching():
        leaves, function = program.flattened(arrays, recorder.attempt, is_mapped)
        shapes = (jax.ShapeDtypeStruct(leaf.array.shape, leaf.array.dtype) for leaf in leaves)
        jaxpr = jax.make_jaxpr(flat, axis_env=program.device_axes)(*shapes)
    if any(isinstance(each, jax.core.Tracer) for each in jaxpr.consts):
        raise jax.errors.UnexpectedTracerError("the model holds an array of a trace that has ended")
    complaints = (str(note.failure.error) for note in recorder.failures if note.failure)
    unbound = {name for each in complaints for name in re.findall(r"unbound axis name: (\w+)", each)}
    if fresh := sorted(unbound - dict(program.device_axes).keys()):
        program.device_axes += [(name, 1) for name in fresh]
        return trace(program, templates, dims, is_mapped)
    return Traced(jaxpr, leaves, names, recorder.notes, recorder.failures, dims, is_mapped)


def best_trace(program: Program) -> Traced:
    """An Equinox module takes one sample. If it is given a batch, and fails, it is mapped over that."""
    firsts = [each.dims[0] for each in program.templates.values() if each.dims]
    may_map = program.library == "equinox" and bool(firsts) and is_named_batch(firsts[0])
    plain = _with_symbols(program, False)
    if not (plain.failures and may_map):
        return plain
    mapped = _with_symbols(program, True)
    if mapped.failures and _progress(plain) > _progress(mapped):
        return plain
    return mapped


def _progress(traced: Traced) -> int:
    first = traced.failures[0]
    return traced.notes.index(first) if first in traced.notes else len(traced.notes)


def _with_symbols(program: Program, is_mapped: bool) -> Traced:
    """A failure is the model's fault if our rules prove it, or if it stays when the names are numbers."""
    templates = program.templates
    names = list(
        dict.fromkeys(
            n for x in templates.values() for dim in x.dims for n in sorted(sizes.names_in(dim.size))
        )
    )
    bounds: list[str] = []
    for _ in range(_MOST_BOUNDS):
        first = trace(program, templates, _symbols(names, bounds), is_mapped)
        if not names or (found := first.failure) is None:
            return first
        failure = found
        if not (fresh := [each for each in _bounds_for(failure, names) if each not in bounds]):
            break
        bounds += fresh
    if failure.is_explained and not _has_extremes(failure):
        return first
    failed = []
    for dims in _with_numbers(names):
        again = trace(program, templates, dims, is_mapped)
        if not again.failures:
            return again._replace(obstacle=failure)
        failed.append(again._replace(obstacle=failure))
    furthest = max(failed[::-1], key=_progress)
    return first if _is_the_same(furthest.failure, failure) else furthest


def _symbols(names: list[str], bounds: list[str]) -> dict[str, Any]:
    return dict(zip(names, jax.export.symbolic_shape(", ".join(names), constraints=bounds))) if names else {}


def _bounds_for(failure: Failure, names: list[str]) -> Iterator[str]:
    """What the model takes for granted. Untold, JAX gives `table[:seq]` only `min(seq, 512)` rows, and `x[1:]` none."""
    if isinstance(failure.error, jax.errors.InconclusiveDimensionOperation):
        yield from (f"{name} >= 2" for name in names)
    for match in _BOUNDS.finditer(str(failure.error)):
        number, name = sorted(filter(None, match.groups()), key=str.isidentifier)
        if name in names and int(number) > _BATCHES[-1]:
            yield f"{name} <= {number}"


def _with_numbers(names: list[str]) -> Iterator[dict[str, Any]]:
    batches = [name for name in names if is_named_batch(Dim(sizes.symbol(name)))]
    others = [name for name in names if name not in batches]
    for numbers in _TRIALS if others else _TRIALS[:1]:
        pinned = {name: numbers[at % len(numbers)] for at, name in enumerate(others)}
        if batches and others:
            yield pinned | _symbols(batches, [])
        yield pinned | {name: _BATCHES[at % len(_BATCHES)] for at, name in enumerate(batches)}


def numbers_for(traced: Traced, reshapes: Sequence[tuple[Tensor, Tensor]]) -> dict[str, int]:
    """A number for each name, at which to run it. They suit the `reshapes` if any of our trials does."""
    pinned = {name: dim for name, dim in traced.dims.items() if isinstance(dim, int)}
    trials = [each | pinned for each in _with_numbers(list(traced.dims))]
    trials = [each for each in trials if all(isinstance(n, int) for n in each.values())]
    suits = (
        each
        for each in trials
        if all(sizes.value_at(a.elements - b.elements, each) == 0 for a, b in reshapes)
    )
    return next(suits, trials[0])


def _has_extremes(failure: Failure) -> bool:
    """Our rules know no more of `min(n, 8)` or `n // 2` than JAX does."""
    return any(re.search(r"min|max|//|%", str(each)) for each in failure.operands)


def _is_the_same(one: Failure | None, other: Failure) -> bool:
    return one is not None and (one.lines, type(one.error)) == (other.lines, type(other.error))
