"""What inference found: every node's templates and parameters, and the diagnostics."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from modelviz.graphlib.base.codes import OUR_BUGS
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.ir.fix import Fix
from modelviz.graphlib.ir.model import Model, Node
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

if TYPE_CHECKING:
    import networkx


class Param(NamedTuple):
    """An array that a layer owns: a weight, or state such as a running mean."""

    name: str
    shape: tuple[Size, ...]
    dtype: DType
    scalars: Size
    trainable: bool = True
    owner: str | None = None
    """The id of the node that counts it, when this node only shares it."""
    key: Hashable = None
    """Parameters with equal keys are one array."""


class Result(NamedTuple):
    """What a rule gave. Copies of a repeated layer may hold the same one."""

    outputs: tuple[Tensor, ...]
    ports: tuple[str, ...] = ()
    """The outputs' names, such as `values` and `indices`, when there are several."""
    params: tuple[Param, ...] = ()
    parameters: Size = 0
    """Trainable scalars that count towards this node."""
    multiply_adds: Size = 0
    unchecked: str | None = None
    """Why the node could not be judged."""


class Edge(NamedTuple):
    """An output of `source`, arriving as a node's input number `slot`."""

    source: str
    output: int
    slot: int


class NodeReport(NamedTuple):
    node: Node
    edges: tuple[Edge, ...]
    result: Result

    def output_name(self, index: int) -> str:
        if index < len(self.node.output_names):
            return self.node.output_names[index]
        return f"{self.node.id}.{self.result.ports[index]}" if self.result.ports else self.node.id


class ModelOutput(NamedTuple):
    name: str
    node: str
    output: int
    tensor: Tensor


class Report(NamedTuple):
    model: Model
    nodes: Mapping[str, NodeReport]
    """By id, each after the nodes that feed it."""
    outputs: Sequence[ModelOutput]
    diagnostics: Sequence[Diagnostic]
    fixes: Mapping[tuple[str | None, str], Fix] = {}
    """The change that is proved to cure a diagnostic, by that diagnostic's node and code."""
    variant: str = ""
    """In words, the inputs and vars that the project's settings gave this run."""
    multiples: Mapping[str, int] = {}
    """What the check assumes each of these size names to be a multiple of."""
    causal: Collection[str] = ()
    """The nodes that weigh keys under a mask that hides the future, as far as the masks were worked out."""

    @property
    def has_errors(self) -> bool:
        return any(diagnostic.severity == "error" for diagnostic in self.diagnostics)

    @property
    def our_bug(self) -> Diagnostic | None:
        return next((each for each in self.diagnostics if each.code in OUR_BUGS), None)

    @property
    def failure(self) -> str | None:
        """Why this is no verdict on the model: modelviz failed, or found no error because it checked nothing."""
        if bug := self.our_bug:
            return bug.message
        layers = (each for each in self.nodes.values() if each.node.op.kind != "input")
        is_unseen = all(each.result.unchecked or each.node.plumbing for each in layers) and self.unchecked
        reason = self.model.failure or ("none of its layers could be checked" if is_unseen else None)
        return None if self.has_errors else reason

    @property
    def ok(self) -> bool:
        return not (self.has_errors or self.failure)

    @property
    def target(self) -> str:
        """The name that checks it again."""
        return self.model.target or self.model.path or self.model.name

    @property
    def parameters(self) -> Size:
        """Trainable scalars, shared ones once."""
        return sizes.total(entry.result.parameters for entry in self.nodes.values())

    @property
    def unchecked(self) -> list[str]:
        return [id for id, entry in self.nodes.items() if entry.result.unchecked]

    def carried(self, edge: Edge) -> Tensor:
        return self.nodes[edge.source].result.outputs[edge.output]

    def graph(self) -> networkx.DiGraph[str]:
        import networkx

        graph: networkx.DiGraph[str] = networkx.DiGraph(name=self.model.name)
        for id, entry in self.nodes.items():
            outputs = [str(output) for output in entry.result.outputs]
            graph.add_node(
                id, op=entry.node.op.kind, outputs=outputs, parameters=plain(entry.result.parameters)
            )
            for edge in entry.edges:
                graph.add_edge(edge.source, id, template=str(self.carried(edge)))
        return graph


def plain(size: Size) -> int | str | None:
    """A size as the outside world sees it: a number, an expression's text, or None."""
    return size if isinstance(size, int) else None if sizes.is_unknown(size) else size.text
