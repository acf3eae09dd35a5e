"""One pass over a model: every node's rule, in order."""

from __future__ import annotations

import re
from collections.abc import Sequence

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import counted, did_you_mean, listed, quote
from modelviz.graphlib.engine import arriving
from modelviz.graphlib.engine.check import Check, Run
from modelviz.graphlib.engine.expectations import hold_to
from modelviz.graphlib.engine.inputs import size_names
from modelviz.graphlib.engine.ledger import Fault
from modelviz.graphlib.engine.shared_weights import Sharing
from modelviz.graphlib.ir.model import Expectation, Model, Node, Ref
from modelviz.graphlib.ir.op import signature_of
from modelviz.graphlib.ir.report import Edge, ModelOutput, NodeReport, Result
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import Formula
from modelviz.graphlib.shapes.tensor import UNRANKED, Tensor

_NOTHING = Tensor()


class Engine:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.run = Run(model, size_names(model))
        self.nodes: dict[str, NodeReport] = {}
        self._sharing = Sharing(model)
        self._expectations: dict[str, list[Expectation]] = {}
        for expectation in model.expectations:
            self._expectations.setdefault(expectation.ref.node, []).append(expectation)

    def propagate(self) -> list[ModelOutput]:
        """Fill `nodes` and the ledger, and give the model's outputs."""
        nodes, latest, expectations = self.nodes, self.run.ledger.latest, self._expectations
        copies: dict[str, tuple[list[Tensor | None], Result]] = {}
        for node in self.model.nodes:
            if node.sizes:
                c = Check(
                    self.run, node, [self._tensor_at(each) for each in node.inputs if isinstance(each, Ref)]
                )
                node = arriving.settled_node(c, arriving.measure(c, node.sizes, self._tensor_at))
            inputs, edges = self._gather(node)
            twin = node.twin
            if twin is None or node.shares or node.sizes or node.id in self._sharing.owners:
                result = self._apply(node, inputs)
            else:  # in a repeat, a copy with the same inputs as the copy before reuses its result
                before = copies.get(twin)
                if before and (before[0] == inputs or all(map(_alike, before[0], inputs))):
                    result = before[1]
                    latest[twin] = node.id
                else:
                    result = self._apply(node, inputs)
                    latest.pop(twin, None)
                copies[twin] = inputs, result
            if node.id in expectations:
                result = self._hold(node, inputs, result)
            nodes[node.id] = NodeReport(node, edges, result)
        outputs = []
        for ref, name, location in self.model.outputs:
            if ref.node in nodes:
                entry = nodes[ref.node]
                index = self._pick(entry.node, entry.result, ref, None, location)
                if index is not None:
                    outputs.append(
                        ModelOutput(
                            name or entry.output_name(index), ref.node, index, entry.result.outputs[index]
                        )
                    )
        return outputs

    def _gather(self, node: Node) -> tuple[list[Tensor | None], tuple[Edge, ...]]:
        inputs: list[Tensor | None] = []
        edges = []
        for slot, argument in enumerate(node.inputs):
            if not isinstance(argument, Ref):
                inputs.append(None if argument is None else self._scalar(argument))
                continue
            source = self.nodes.get(argument.node)
            if source is None:
                inputs.append(_NOTHING)
                continue
            index = (
                0 if argument.output == 0 else self._pick(source.node, source.result, argument, node, None)
            )
            inputs.append(_NOTHING if index is None else source.result.outputs[index])
            edges.append(Edge(argument.node, index or 0, slot))
        return inputs, tuple(edges)

    def _scalar(self, number: float | Formula) -> Tensor:
        if not isinstance(number, Formula):
            return self.run.policy.scalar(number)
        is_whole = not re.search(r"(?<!/)/(?!/)|\.|sqrt\(|\*\*\(?-", number.key)
        return self.run.policy.scalar(1 if is_whole else 1.0)._replace(value=None)

    def _tensor_at(self, ref: Ref) -> Tensor:
        source = self.nodes.get(ref.node)
        index = source and self._pick(source.node, source.result, ref, None, None)
        return _NOTHING if source is None or index is None else source.result.outputs[index]

    def _pick(
        self, source: Node, result: Result, ref: Ref, user: Node | None, at: Location | None
    ) -> int | None:
        """The position of the output that `ref` asks for."""
        output, count = ref.output, len(result.outputs)
        if output in result.ports:
            return result.ports.index(output)
        if isinstance(output, str) and output.isdecimal():
            output = int(output[:9])
        if isinstance(output, int) and -count <= output < count:
            return output % count
        if result.unchecked or source.has_error or (count == 1 and _is_blank(result.outputs[0])):
            return None
        known = f"its outputs are {listed(result.ports)}" if result.ports else "it has only one output"
        hint = did_you_mean(str(output), result.ports) or known
        location = at or (user and user.locate and user.locate("inputs")) or (user or source).location
        message = f"{source.id} has no output {quote(output)}"
        diagnostic = Diagnostic("error", "unknown-reference", message, (user or source).id, hint, location)
        self.run.ledger.add(Fault(diagnostic, user or source))
        return None

    def _apply(self, node: Node, inputs: Sequence[Tensor | None]) -> Result:
        c = Check(self.run, node, inputs)
        try:
            returned = node.op.infer(c, *_arguments(c))
            params = self._sharing.settle(c) if c.params else ()
            c.finish()
        except Exception as error:  # our bug: the rest of the model still deserves its check
            message = f"modelviz failed on this layer with {type(error).__name__}: {error}"
            c.report(
                "note", "internal", message, "this is a bug in modelviz; please report it with the model"
            )
            return Result((_NOTHING,), unchecked="modelviz failed on it")
        outputs = (returned,) if isinstance(returned, Tensor) else tuple(returned)
        ports: tuple[str, ...] = ()
        if len(outputs) > 1:
            ports = getattr(returned, "_fields", None) or tuple(map(str, range(len(outputs))))
        if c.params and not params:  # they don't fit the layer that it shares with, and either may be wrong
            outputs = tuple(_as_guesses(node, output, keep_options=False) for output in outputs)
        if c.node.has_error:
            outputs = tuple(_after_bad_options(node, inputs, output) for output in outputs)
        parameters = sizes.total([p.scalars for p in params if p.trainable and not p.owner]) if params else 0
        return Result(outputs, ports, tuple(params), parameters, c.multiply_adds, c.unchecked)

    def _hold(self, node: Node, inputs: Sequence[Tensor | None], result: Result) -> Result:
        c = Check(self.run, node, inputs)
        outputs = list(result.outputs)
        for expectation in self._expectations[node.id]:
            index = self._pick(node, result, expectation.ref, None, expectation.location)
            if index is not None and expectation.sizes:
                self.nodes[node.id] = NodeReport(
                    node, (), result
                )  # its sizes may be read from this very node
                known = arriving.measure(c, expectation.sizes, self._tensor_at)
                expectation = expectation._replace(
                    pattern=arriving.settled_pattern(c, expectation.pattern, known)
                )
            if index is not None:
                outputs[index] = hold_to(c, outputs[index], expectation)
        c.finish()
        return result if tuple(outputs) == result.outputs else result._replace(outputs=tuple(outputs))


def _is_blank(x: Tensor) -> bool:
    return x.dtype is None and x.dims == UNRANKED


def _alike(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b or (a is not None and b is not None and a.looks_like(b))


def _arguments(c: Check) -> Sequence[Tensor | None]:
    """The node's inputs, made to fit its rule."""
    inputs = c.inputs
    names, least, variadic = signature_of(type(c.node.op))
    missing = len(inputs) < least or None in inputs[:least]
    if not missing and (variadic or len(inputs) <= len(names)):
        return inputs
    amount = "" if least == len(names) and not variadic else "at least " if missing else "at most "
    wanted = counted(least if missing else len(names), "input") + (f" ({', '.join(names)})" if names else "")
    example = c.syntax.inputs(*(names[:least] if least <= len(names) else "ab"))
    help = f"say which layers feed it, as in {example}" if least else None
    if not missing and len(names) > max(least, 1):
        help = f"give them by name, as in {c.syntax.inputs(**{names[0]: 'a', names[-1]: 'b'})}"
    given = sum(x is not None for x in inputs)
    c.error("input-count", f"{c.node.op.kind} takes {amount}{wanted}, got {given}", help, option="inputs")
    c.node = c.node._replace(has_error=True)
    c.inputs = [_NOTHING] * least
    return c.inputs


def _after_bad_options(node: Node, inputs: Sequence[Tensor | None], output: Tensor) -> Tensor:
    """What can still be said of an output when an option was dropped or guessed."""
    output = output._replace(grad_to=None)
    ranks = [x.rank for x in inputs if x is not None]
    if output.rank not in ranks and (not ranks or node.op.family in ("shape", "index", "reduction", "pool")):
        return output._replace(dims=UNRANKED)
    return _as_guesses(node, output, keep_options=True)


def _as_guesses(node: Node, output: Tensor, keep_options: bool) -> Tensor:
    """`output` with the sizes that `node` set marked as guesses, less those of its options if `keep_options`."""
    dims = (
        d._replace(doubtful=True) if d.origin == node.id and not (keep_options and d.option) else d
        for d in output.dims
    )
    return output._replace(dims=tuple(dims), value=None)
