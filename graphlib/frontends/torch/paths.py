"""Runs the other ways through a `forward` that branches on its data or on chance."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from modelviz.graphlib.base.diagnostics import Diagnostic, Location, Related
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.torch.symbolic.formulas import PlainSizes, tensor_of
from modelviz.graphlib.frontends.torch.trace.data import NEVER_CALLED, Crash, Trace
from modelviz.graphlib.ir.model import Model, Node, Ref
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ops.unchecked import Unknown
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Tensor

MOST_PATHS = 16
_PERHAPS_NEVER = "with an exception that the data may rule out"

Choices: TypeAlias = Mapping[Location, int]
"""The way to take at each of some forks."""


class Result(Op):
    """An output that differs from path to path."""

    family = "shape"

    template: Tensor

    def describe(self) -> str:
        return ""

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return self.template


class Paths:
    """Each way of each fork is taken once, with the choices that led to that fork."""

    def __init__(self, main: Trace, run: Callable[[Choices], Trace]) -> None:
        self.main = main
        self.others: list[Trace] = []
        """The runs that got through, or that failed for certain."""
        self.unchecked: dict[Location, str] = {}
        """The forks with a way that was not checked, and why."""
        self._forks: dict[int, Location] = {}
        """By the `id` of another run, where it left the one before."""
        taken = {(fork, main.choices.get(fork, 0)) for fork in main.forks}
        runs = [main]
        for trace in runs:
            ways = ((fork, way) for fork, count in trace.forks.items() for way in range(count))
            for fork, way in (each for each in ways if each not in taken):
                if len(runs) >= MOST_PATHS:
                    self.unchecked.setdefault(fork, f"there are more than {MOST_PATHS} paths")
                    continue
                runs.append(other := run({**trace.choices, fork: way}))
                taken.update([(fork, way)], ((each, other.choices.get(each, 0)) for each in other.forks))
                self._judge(other, fork)

    def _judge(self, trace: Trace, fork: Location) -> None:
        """Two forks may hang on the same data, so that no real run takes the ways that this one did."""
        crashes = self._new_crashes(trace)
        lack = next((crash.lack for crash in crashes if crash.lack), None)
        if crashes and not lack and all(_is_meant(crash.location) for crash in crashes):
            return
        if crashes and (len(trace.forks) > 1 or not trace.failed):
            why = f"because {lack}" if lack else _PERHAPS_NEVER
            self.unchecked.setdefault(fork, f"another way stopped {why}")
        else:
            self.others.append(trace)
            self._forks[id(trace)] = fork

    def note_stops(self, runs: Iterable[Trace]) -> None:
        """`runs` are at other sizes. One that met an error is past a bound, but one that only stopped leaves a gap."""
        for trace in runs:
            for crash in () if trace.failed else self._new_crashes(trace)[:1]:
                if crash.location and crash.lack:
                    self.unchecked.setdefault(
                        crash.location, f"at some sizes it stopped because {crash.lack}"
                    )
                elif crash.location and not _is_meant(crash.location):
                    self.unchecked.setdefault(crash.location, f"at some sizes it stopped {_PERHAPS_NEVER}")

    def _new_crashes(self, trace: Trace) -> list[Crash]:
        known = {crash.location for crash in self.main.crashes}
        return [crash for crash in trace.crashes if crash.location not in known]

    def with_findings(self) -> list[tuple[Choices, Location]]:
        """The paths that find something new, each with the fork that leads to it."""
        seen = _findings(self.main)
        paths: list[tuple[Choices, Location]] = []
        for trace in self.others:
            if new := _findings(trace) - seen:
                seen |= new
                paths.append((trace.choices, self._forks[id(trace)]))
        return paths

    def excuse_what_others_use(self, trace: Trace) -> None:
        """A layer is not unused if another path calls it, or may."""
        if self.others or self.unchecked:
            calls = (call for each in (self.main, *self.others) for call in each.calls)
            used = {key for call in calls if call.description != NEVER_CALLED for key in call.weights}
            for call in trace.calls:
                if call.description == NEVER_CALLED and (self.unchecked or used & call.weights.keys()):
                    call.findings.clear()

    def with_either_output(self, model: Model, formulas: PlainSizes) -> Model:
        """`model`, with only so much said of each output as is true on every path."""
        nodes, outputs = list(model.nodes), list(model.outputs)
        returned = [
            each.outputs for each in self.others if len(each.outputs) == len(outputs) and not each.failed
        ]
        for index, (_, value) in enumerate(self.main.outputs if returned else ()):
            others = [each[index][1] for each in returned]
            if all((each.dtype, each.shape) == (value.dtype, value.shape) for each in others):
                continue
            shape = formulas.shape_of_output(index)
            if shape is None or any(each.rank != value.rank for each in others):
                either = tensor_of(value, None)
            else:
                is_same = [
                    len(set(sizes)) == 1 for sizes in zip(value.shape, *(each.shape for each in others))
                ]
                either = tensor_of(value, [size if same else UNKNOWN for size, same in zip(shape, is_same)])
            if any(each.dtype != value.dtype for each in others):
                either = either._replace(dtype=None)
            nodes.append(Node(f"result@{index + 1}", Result(either), (outputs[index].ref,), plumbing=True))
            outputs[index] = outputs[index]._replace(ref=Ref(nodes[-1].id))
        return model._replace(nodes=nodes, outputs=outputs)

    def merged(
        self,
        main: Model,
        others: Sequence[tuple[Model, Location]],
        findings_of: Callable[[Model], list[Diagnostic]],
    ) -> Model:
        """The first path with an error, or else the main one, with what the rest found."""
        models = [main, *(model for model, _ in others)]
        failing = (each for each in models if any(found.severity == "error" for found in findings_of(each)))
        shown = next(failing, main)
        told = {(found.code, found.location) for found in findings_of(shown)} if others else set()
        more = []
        for model, fork in [*others, *((main, fork) for model, fork in others if model is shown)]:
            for found in findings_of(model):
                if (found.code, found.location) not in told:
                    told.add((found.code, found.location))
                    more.append(_on_another_path(found, fork, shown))
        return self._with_the_rest_unchecked(shown._replace(diagnostics=[*shown.diagnostics, *more]))

    def _with_the_rest_unchecked(self, model: Model) -> Model:
        nodes, notes = list(model.nodes), list(model.diagnostics)
        for number, (fork, why) in enumerate(self.unchecked.items()):
            id, at = f"branch@{number + 1}", Location(fork.file, fork.line)
            op = Unknown("branch", why)
            nodes.append(Node(id, op, location=at, allow=frozenset({"unused"}), plumbing=True))
            message = f"not every way from here was checked: {why}"
            notes.append(Diagnostic("note", "data-dependent", message, id, location=at))
        return model._replace(nodes=nodes, diagnostics=notes)


def _on_another_path(found: Diagnostic, fork: Location, model: Model) -> Diagnostic:
    """For the report on `model`, which shows another path and so may lack the node."""
    has_the_node = any(node.id == found.node and node.location == found.location for node in model.nodes)
    moved = found if has_the_node else found._replace(node=None, message=f"{found.node}: {found.message}")
    return moved.with_details([Related(Location(fork.file, fork.line), "on the other way from here")])


def _findings(trace: Trace) -> set[tuple[str, Location | None]]:
    pairs = ((call, found) for call in trace.calls for found in call.findings)
    return {
        (found.code, found.location or call.location)
        for call, found in pairs
        if found.severity != "note" or found.code == "internal"
    }


def _is_meant(at: Location | None) -> bool:
    """The author raises there on purpose, for data that the model doesn't take."""
    statements = statements_at(at.file, at.line)[-1:] if at else []
    return any(isinstance(each, ast.Raise | ast.Assert) for each in statements)
