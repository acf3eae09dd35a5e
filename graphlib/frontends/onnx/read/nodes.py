"""A graph's nodes as plain data, in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common import order
from modelviz.graphlib.frontends.onnx.read.protos import stored_tensor, template_of
from modelviz.graphlib.shapes.sizes import UNKNOWN

FunctionKey: TypeAlias = tuple[str, str, str]


class FileNode(NamedTuple):
    """One node. Protobuf gives bytes for text that is not UTF-8, so every name has gone through `str`."""

    proto: NodeProto
    position: int
    op_type: str
    domain: str
    inputs: list[str]
    outputs: list[str]

    @property
    def key(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def function(self) -> FunctionKey:
        return self.domain, self.op_type, str(self.proto.overload)


def domain_of(name: object) -> str:
    return "" if name == "ai.onnx" else str(name)


def read_steps(nodes: Iterable[NodeProto]) -> list[FileNode]:
    return [
        FileNode(
            node, position, str(node.op_type), domain_of(node.domain), _names(node.input), _names(node.output)
        )
        for position, node in enumerate(nodes)
    ]


def _names(names: Iterable[object]) -> list[str]:
    """Without the blanks at the end, which stand for nothing."""
    texts = list(map(str, names))
    while texts and not texts[-1]:
        texts.pop()
    return texts


def attribute_value(attribute: AttributeProto) -> Any:
    """A number, text, a tuple of them, or a template. None for what no rule reads, such as a graph."""
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return tuple(attribute.ints)
        case AttributeProto.FLOATS:
            return tuple(attribute.floats)
        case AttributeProto.STRINGS:
            return tuple(attribute.strings)
        case AttributeProto.TENSOR:
            return stored_tensor(attribute.t)
        case AttributeProto.SPARSE_TENSOR:
            return stored_tensor(attribute.sparse_tensor)
        case AttributeProto.TYPE_PROTO:
            return template_of(attribute.tp, lambda label: UNKNOWN)
    return None


def _bodies(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def _needs(node: NodeProto) -> set[str]:
    """The names that `node` takes, those that its bodies take from outside included."""
    names = set(map(str, node.input))
    for body in _bodies(node):
        own = {str(each.name) for each in (*body.input, *body.initializer)}
        own.update(str(name) for inner in body.node for name in inner.output)
        names |= {str(output.name) for output in body.output}.union(*map(_needs, body.node)) - own
    return names


def in_order(steps: Sequence[FileNode]) -> tuple[Sequence[FileNode], list[list[FileNode]]]:
    """`steps`, each after those that feed it, and the cycles that prevent that. Runtimes take any order."""
    makers = {name: step.position for step in reversed(steps) for name in step.outputs if name}
    needs = [sorted(makers[name] for name in _needs(step.proto) if name in makers) for step in steps]
    positions = order.in_order(needs)
    cycles = order.cycles_in(needs, positions)
    return [steps[at] for at in positions], [[steps[at] for at in cycle] for cycle in cycles]


def require_within_limits(nodes: Sequence[NodeProto], functions: Mapping[FunctionKey, FunctionProto]) -> None:
    """Count what inlining would make, so that a file which would explode is refused before it does."""
    extents: dict[FunctionKey, tuple[int, int] | None] = {}

    def of_function(key: FunctionKey, depth: int) -> tuple[int, int]:
        if key not in extents:
            extents[key] = None
            extents[key] = measure(functions[key].node, depth)
        if (extent := extents[key]) is None:
            raise BadValue(f"the function {quote(key[1])} calls itself", code="cycle")
        return extent

    def measure(nodes: Sequence[NodeProto], depth: int) -> tuple[int, int]:
        """How many nodes these become, and how deep they nest."""
        inner = []
        if depth <= limits.NESTING:
            inner = [measure(body.node, depth + 1) for node in nodes for body in _bodies(node)]
            called = (step.function for step in read_steps(nodes if functions else ()))
            inner += [of_function(key, depth + 1) for key in called if key in functions]
        count = len(nodes) + sum(more for more, _ in inner)
        nesting = max((deeper + 1 for _, deeper in inner), default=0)
        if count > limits.NODES:
            raise BadValue(
                f"with its functions inlined, the model has more than the limit of {limits.NODES:,} nodes"
            )
        if depth + nesting > limits.NESTING:
            raise BadValue(f"functions and bodies nest deeper than the limit of {limits.NESTING}")
        return count, nesting

    measure(nodes, 0)
