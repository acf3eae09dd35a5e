"""A traced program as the witnesses take it: a function from arrays to arrays, with a tape of its calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any

import jax
import numpy

from modelviz.graphlib.frontends.jax import labels
from modelviz.graphlib.frontends.jax.lower.calls import doubtful_reshapes, multiply_adds
from modelviz.graphlib.frontends.jax.program import Program
from modelviz.graphlib.frontends.jax.templates import is_float, shape_of, template_of
from modelviz.graphlib.frontends.jax.trace.data import Call, Trace, Value
from modelviz.graphlib.frontends.jax.trace.tracing import Traced, numbers_for, trace
from modelviz.graphlib.frontends.jax.witness import roles
from modelviz.graphlib.frontends.jax.witness.evaluate import Evaluator, as_numpy
from modelviz.graphlib.frontends.jax.witness.weights import Weights
from modelviz.graphlib.ir.tape import Array, Edit, Elements, Event, Setup, Shape, Site, Tape, Work
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import Tensor, tensor


class JaxSubject:
    def __init__(self, program: Program, traced: Traced, whole: Trace, ids: Mapping[Call, str]) -> None:
        """`whole` is `traced` as the model shows it, and `ids` has the node of each of its calls."""
        self._program, self._traced, self._whole = program, traced, whole
        self._numbers = numbers_for(
            traced, [each for call in whole.calls for each in doubtful_reshapes(call)]
        )
        inputs = {
            x.leaf.name: x for x in whole.arguments if x.leaf and x.leaf.role == "input" and not x.is_key
        }
        self.templates: Mapping[str, Tensor] = {
            name: program.templates.get(name) or template_of(x.aval) for name, x in inputs.items()
        }
        self.shapes: Mapping[str, Shape] = {name: self._shape(x) for name, x in inputs.items()}
        self.output_shapes: Sequence[Shape] = [self._shape(x) for _, x in whole.outputs]
        self.class_names: frozenset[str] | None = None
        self.has_users_code = any(call.lines for call in whole.calls)
        self._nodes = {key: ids[call] for key, call in _keyed(whole.calls) if call in ids}
        self._weights = Weights(program.library == "equinox")
        self._traces: dict[Hashable, Trace] = {}

    def _shape(self, value: Value) -> Shape:
        return tuple(sizes.value_at(size, self._numbers) or 0 for size in shape_of(value.aval))

    @property
    def work(self) -> Work:
        calls = self._whole.calls
        values = (
            y
            for call in calls
            for each in call.equations
            if each.name not in labels.MOVES
            for y in each.outputs
        )
        return Work(
            sizes.value_at(sizes.total(map(multiply_adds, calls)), self._numbers) or 0,
            sum(prod(self._shape(each)) for each in values) / 2,
            len(calls),
        )

    def running(self) -> AbstractContextManager[object]:
        return nullcontext()

    def site(self, event: Event) -> Site:
        return Site(self._nodes.get(event.place), next(iter(event.lines), None), bool(event.lines))

    def edits(self, event: Event) -> Iterable[Edit]:
        return ()

    def has_weights_at_zero(self) -> bool:
        return False

    def run(self, inputs: Mapping[str, Elements], setup: Setup) -> Tape:
        whole = self._at({name: array.shape for name, array in inputs.items()})
        if whole.failures:
            return Tape(
                failure=f"the model fails on smaller inputs, with {type(whole.failures[0].error).__name__}"
            )
        run = _Run(whole, inputs, setup, self._weights)
        try:
            run.forward()
            if setup.watched:
                run.backward()
        except (TypeError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError) as error:
            run.tape.failure = f"a call can't be run on made-up values ({str(error).splitlines()[0][:200]})"
        return run.tape

    def _at(self, shapes: Mapping[str, Shape]) -> Trace:
        if (key := tuple(shapes.items())) not in self._traces:
            traced = self._traced
            if shapes != self.shapes or not all(isinstance(each, int) for each in traced.dims.values()):
                templates = self._program.templates | {
                    name: tensor(self.templates[name].dtype, shape) for name, shape in shapes.items()
                }
                traced = trace(self._program, templates, self._numbers, traced.is_mapped)
            self._traces[key] = traced.flattened(opens_all=False)
        return self._traces[key]


def _keyed(calls: Iterable[Call]) -> Iterator[tuple[Hashable, Call]]:
    """A call has the same key in a trace at other sizes."""
    counts: Counter[Hashable] = Counter()
    for call in calls:
        counts[place := (call.name, call.lines)] += 1
        yield (place, counts[place]), call


class _Run:
    def __init__(self, whole: Trace, inputs: Mapping[str, Elements], setup: Setup, weights: Weights) -> None:
        self.tape = Tape()
        self._whole, self._inputs, self._setup, self._weights = whole, inputs, setup, weights
        self._arrays: dict[Value, Array] = {}
        self._evaluator = Evaluator({}, setup.seed)
        self._calls: list[Call] = []
        """That of each event."""

    def forward(self) -> None:
        values = self._evaluator.values
        for key, call in _keyed(self._whole.calls):
            for equation in call.equations:
                for value in equation.inputs:
                    if value.leaf:
                        self._array(value)
                self._evaluator.run(equation)
            if roles.is_skipped(call) and call.marked("in"):
                values[call.marked("out")[0]] = values[call.marked("in")[0]]
            if call.outputs:
                self._record(key, call)
        self.tape.outputs = [self._array(value) for _, value in self._whole.outputs]

    def _array(self, value: Value) -> Array:
        """For one that no event has made: an input, a weight or a constant."""
        if value not in self._arrays:
            leaf, values = value.leaf, self._evaluator.values
            array = self._arrays[value] = Array(
                value.aval.shape, is_float(value.aval), name=leaf and leaf.name
            )
            if leaf and leaf.name in self._inputs and leaf.role == "input":
                values[value] = as_numpy(self._inputs[leaf.name], value.aval)
                array.inputs, array.is_signal = frozenset([leaf.name]), leaf.name not in self._setup.masks
            elif leaf:
                held = self._weights.of(value, self._setup)
                values[value], array.is_signal, array.is_invented, trains_as_a_mask = held
                array.is_learned, array.trains = array.is_signal, array.is_signal or trains_as_a_mask
                array.starts_at_zero = (
                    self._setup.is_at_the_start and array.trains and not held.elements.any()
                )
            array.elements = self._evaluator.read(value)
        return self._arrays[value]

    def _record(self, key: Hashable, call: Call) -> None:
        role, given = roles.role_of(call), call.inputs
        if call.module or role == "loss":  # the probes take the data first, and a loss's predictions
            given = sorted(
                given,
                key=lambda each: bool(each.leaf and not each.is_data) if call.module else not each.is_learned,
            )
        inputs = list(map(self._array, given[:1] if roles.is_skipped(call) else given))
        event = Event(len(self.tape.events), labels.kind_of(call), role, inputs, lines=call.lines, place=key)
        roles.add_facts(event, call)
        is_a_choice = role == "compare" and not any(each.is_float for each in inputs)
        for value in call.outputs:
            self._change(event, call, value)
            array = self._arrays[value] = Array(
                value.aval.shape, is_float(value.aval), self._evaluator.values[value], event
            )
            array.inputs = frozenset().union(*(each.inputs for each in inputs))
            array.is_signal = any(each.is_signal for each in inputs) and not is_a_choice
            array.is_learned = any(each.is_learned for each in inputs)
            array.is_random = role == "noise" or any(each.is_random for each in inputs)
            array.is_invented = any(each.is_invented for each in inputs)
            event.outputs.append(array)
        self.tape.events.append(event)
        self._calls.append(call)

    def _change(self, event: Event, call: Call, result: Value) -> None:
        values, setup = self._evaluator.values, self._setup
        if event.index in setup.amplified:
            values[result] = values[result] * numpy.float32(setup.gain)
        ids = event.inputs[0] if event.role == "lookup" and setup.nudged_token else None
        if (
            ids
            and setup.nudged_token
            and ids.inputs == {setup.nudged_token[0]}
            and ids.shape == result.aval.shape[:-1]
        ):
            nudge = numpy.cos(numpy.arange(result.aval.shape[-1], dtype=numpy.float32))
            values[result] = values[result] + (ids.elements == setup.nudged_token[1])[..., None] * nudge

    def backward(self) -> None:
        """JAX makes this pass, at the very values of the forward one. Each watched call has a tap on either side."""
        watched = {
            self._calls[at]: self.tape.events[at] for at in self._setup.watched if at < len(self._calls)
        }
        weights = [value for value, array in self._arrays.items() if array.trains]
        taps = [(call, x) for call in watched for x in (*call.inputs, *call.outputs) if is_float(x.aval)]

        def total(own: Sequence[Any], tapped: Sequence[Any]) -> Any:
            live, added = dict(zip(weights, own)), dict(zip(taps, tapped))
            for call in self._whole.calls:
                seen = {x: live[x] + added[call, x] for x in call.inputs if x in live and (call, x) in added}
                if call.has_a_rule_of_its_own:  # we lack that rule, and it may well stop a NaN
                    seen = {x: _stopping_nan(seen.get(x, live[x])) for x in call.inputs if x in live}
                for e in call.equations:
                    if e.primitive and any(x in live for x in e.inputs):
                        given = [seen.get(x, live.get(x, self._known(x))) for x in e.inputs]
                        results = e.primitive.bind(*given, **e.params)
                        pairs = zip(e.outputs, results if e.primitive.multiple_results else [results])
                        live |= {y: _as_known(each, self._known(y)) for y, each in pairs if is_float(y.aval)}
                live |= {
                    y: live[y] + added[call, y] for y in call.outputs if y in live and (call, y) in added
                }
            ends = [live[y] for _, y in self._whole.outputs if y in live]
            return (
                sum(
                    (each.real * numpy.cos(numpy.arange(each.size)).reshape(each.shape)).sum()
                    for each in ends
                )
                + 0.0
            )

        zeros = [numpy.zeros(x.aval.shape, x.aval.dtype) for _, x in taps]
        own, tapped = jax.jit(jax.grad(total, (0, 1)))(list(map(self._known, weights)), zeros)
        is_finite = {tap: bool(numpy.isfinite(each).all()) for tap, each in zip(taps, tapped)}
        for call, event in watched.items():
            before, after = (
                [is_finite.get((call, x), True) for x in side] for side in (call.inputs, call.outputs)
            )
            is_clean = all(after) or not all(numpy.isfinite(each.elements).all() for each in event.outputs)
            event.spoils_gradient = is_clean and not all(before)
        self.tape.spoiled_weights = [
            x.leaf.name for x, each in zip(weights, own) if x.leaf and not numpy.isfinite(each).all()
        ]

    def _known(self, value: Value) -> Any:
        if str(value.aval.dtype).startswith("key"):
            return jax.numpy.broadcast_to(jax.random.key(0), value.aval.shape)
        return numpy.asarray(self._evaluator.read(value), value.aval.dtype)


@jax.custom_vjp
def _stopping_nan(x: Any) -> Any:
    return x


_stopping_nan.defvjp(lambda x: (x, None), lambda _, back: (jax.numpy.nan_to_num(back, posinf=0, neginf=0),))


@jax.custom_jvp
def _as_known(traced: Any, known: Any) -> Any:
    return known


_as_known.defjvp(lambda values, tangents: (values[1], tangents[0]))
