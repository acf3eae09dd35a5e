"""Estimates the memory of a training step: weights, gradients, the optimiser's state and saved activations.

The activations follow what PyTorch's autograd keeps for each kind of layer. A tensor counts once, however many
layers keep it and through whatever views, and a layer that no gradient passes through keeps nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from modelviz.graphlib.analysis.costs import bytes_of, costs_of
from modelviz.graphlib.ir.report import NodeReport, Report
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

OPTIMIZERS = {"adamw": 2, "adam": 2, "sgd": 0}
"""How many arrays each keeps for every trainable one. SGD has no momentum, as by default in PyTorch."""

# Each pattern is for a kind in lower case without underscores, so that it suits every front end's spelling.
_IS_A_VIEW = re.compile(
    r"(un)?(flatten|squeeze)|view(as)?|reshape|transpose|permute|t|rearrange|getitem|index|slice|split|chunk|unbind|"
    r"expand(as)?|broadcast|narrow|newaxis|rename|identity"
)
_KEEPS_ITS_OUTPUT = re.compile(r"relu|sigmoid|tanh|(log)?softmax|exp|r?sqrt")
_KEEPS_THE_OTHER_INPUT = re.compile(r"mul(tiply)?|b?mm|matmul|dot|einsum|linear|conv\w*|addmm|baddbmm")
_KEEPS_NOTHING = re.compile(
    r"add|r?sub(tract)?|neg(ate)?|bias|mean|sum|cumsum|\w*(adaptive|global)av\w+|clone"
)
_GATES = {"lstm": 7, "gru": 6}
"""The tensors of the output's size that one recurrent layer keeps. A plain one keeps only its output."""

_Key = tuple[str, int]


class TrainingMemory(NamedTuple):
    """Each in bytes."""

    weights: Size
    gradients: Size
    optimizer_state: Size
    saved_activations: Size

    @property
    def total(self) -> Size:
        return sizes.total(self)


def training_memory(report: Report, optimizer: str) -> TrainingMemory:
    params = (param for entry in report.nodes.values() for param in entry.result.params)
    gradients = sizes.total(bytes_of(p.dtype, p.scalars) for p in params if p.trainable and p.owner is None)
    weights = costs_of(report.nodes.values()).parameter_bytes
    state = gradients * OPTIMIZERS[optimizer] if OPTIMIZERS[optimizer] else 0
    return TrainingMemory(weights, gradients, state, _Saved(report).total())


class _Saved:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._learning: set[_Key] = set()
        """The values that a gradient is computed for."""
        self._bases: dict[_Key, _Key] = {}
        """For a view, the value whose memory it shares."""
        self._kept: set[_Key] = set()

    def total(self) -> Size:
        inner = [size for entry in self._report.nodes.values() for size in self._visit(entry)]
        holders = ((self._report.nodes[id], output) for id, output in sorted(self._kept))
        values = (entry.result.outputs[output] for entry, output in holders if not _is_a_weight(entry))
        return sizes.total([*inner, *map(_bytes, values)])

    def _visit(self, entry: NodeReport) -> Iterator[Size]:
        """Notes the values that the layer keeps, and gives the sizes of what it keeps inside itself."""
        node, result = entry.node, entry.result
        kind, family = node.op.kind.lower().replace("_", ""), node.op.family
        inputs = [(edge.source, edge.output) for edge in entry.edges]
        outputs = [(node.id, at) for at in range(len(result.outputs))]
        is_idle = node.plumbing and "dropout" in kind
        if inputs and (is_idle or _IS_A_VIEW.fullmatch(kind) or self._converts_nothing(entry, kind)):
            self._bases |= dict.fromkeys(outputs, self._bases.get(inputs[0], inputs[0]))
        trains = any(param.trainable for param in result.params)
        learning = [key for key in inputs if key in self._learning]
        if not (trains or learning) or kind in ("detach", "stopgrad", "stopgradient"):
            return
        self._learning |= {key for key, each in zip(outputs, result.outputs) if each.dtype in dtypes.INEXACT}
        if outputs[0] not in self._learning or is_idle:
            return
        output = result.outputs[0]
        if family in ("shape", "index", "input") or _KEEPS_NOTHING.fullmatch(kind):
            return
        if "dropout" in kind:  # its mask, of one byte an element as on a GPU
            yield output.elements
        elif _KEEPS_ITS_OUTPUT.fullmatch(kind):
            self._keep(outputs[:1])
        elif result.params and family == "weights":
            self._keep(inputs if trains or "conv" in kind else [])
        elif _KEEPS_THE_OTHER_INPUT.fullmatch(kind) or kind in ("div", "divide"):
            self._keep(
                [key for at, key in enumerate(inputs) if set(learning) & {*inputs[:at], *inputs[at + 1 :]}]
            )
        else:
            self._keep(inputs)
        if "max" in kind and family == "pool":  # where each maximum was
            yield bytes_of("i64", output.elements)
        elif family == "attention" and result.params and inputs:  # queries, keys, values and their mixture
            memory = self._report.carried(entry.edges[min(1, len(inputs) - 1)])
            yield 2 * _bytes(output) + 2 * _bytes(memory if memory.rank == output.rank else output)
        elif kind == "scaleddotproductattention":
            self._keep(outputs[:1])
        elif family == "recurrent":
            layers = sum(bool(re.fullmatch(r"weight_hh_l\d+", param.name)) for param in result.params)
            yield _bytes(output) * next((n for word, n in _GATES.items() if word in kind), 1) * max(layers, 1)
        yield from self._of_an_activation_inside(entry)

    def _of_an_activation_inside(self, entry: NodeReport) -> Iterator[Size]:
        activation = entry.node.op.options().get("activation") if entry.node.op.family == "weights" else None
        if activation and _KEEPS_ITS_OUTPUT.fullmatch(str(activation)):
            self._keep([(entry.node.id, 0)])
        elif activation and activation != "linear":
            yield _bytes(entry.result.outputs[0])

    def _converts_nothing(self, entry: NodeReport, kind: str) -> bool:
        same_dtype = self._report.carried(entry.edges[0]).dtype == entry.result.outputs[0].dtype
        return same_dtype and kind in ("to", "float", "type", "typeas", "astype", "cast")

    def _keep(self, values: list[_Key]) -> None:
        self._kept.update(self._bases.get(value, value) for value in values)


def _is_a_weight(entry: NodeReport) -> bool:
    return bool(entry.result.params) and not entry.edges


def _bytes(tensor: Tensor) -> Size:
    return bytes_of(tensor.dtype, tensor.elements)
