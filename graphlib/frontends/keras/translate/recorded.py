"""Stand-ins for layers whose code we can't see. They alone use the shapes that Keras recorded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from modelviz.graphlib.base import limits
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.common.steps import Unlisted
from modelviz.graphlib.frontends.keras.read.call_graph import Call, CallId, Graph
from modelviz.graphlib.frontends.keras.read.json_values import as_map, decode, template
from modelviz.graphlib.frontends.keras.translate.bind import dtypes_of
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, Tensor


class Opaque(Unlisted):
    """Gives what Keras recorded, as long as it gets what Keras recorded."""

    reason: str | None = None
    """None for a layer whose fault is already reported."""
    got: Sequence[Tensor] = ()
    gave: Sequence[Tensor] = (Tensor(),)
    compute: DType = None
    """What it is taken to make of floats, as in Keras itself, where only a shape is recorded."""
    weights: Sequence[tuple[Sequence[Size], bool]] = ()

    def infer(self, c: Check, *inputs: Tensor) -> tuple[Tensor, ...]:
        c.unchecked = self.reason
        for index, (shape, trainable) in enumerate(self.weights):
            c.param(f"weight_{index}", *shape, trainable=trainable)
        pairs = list(zip(inputs, self.got))
        if any(x.rank is None or then.rank not in (None, x.rank) for x, then in pairs if x.dims != then.dims):
            return tuple(c.output(None, None) for _ in self.gave)
        same_sizes = all(_as_recorded(x, then) for x, then in pairs)
        same_dtypes = all(then.dtype in (None, x.dtype) for x, then in pairs)
        floats = all(x.dtype in dtypes.FLOATS for x in inputs)
        outputs = []
        for x in self.gave:
            dims = x.dims if same_sizes or x.rank is None else [ANY] * x.rank
            dtype = x.dtype or (self.compute if floats and x.rank is not None else None)
            outputs.append(c.output(dims, dtype if same_dtypes else None))
        return tuple(outputs)


def _as_recorded(x: Tensor, then: Tensor) -> bool:
    if then.rank is None:
        return True
    return not any(a.doubtful or b.size not in (UNKNOWN, a.size) for a, b in zip(x.dims, then.dims))


class Records:
    def __init__(self, graph: Graph, returned: Mapping[int, Tensor]) -> None:
        self.graph = graph
        self.returned = returned
        """What the model that calls this one recorded of its outputs."""

    def of(self, call: Call) -> dict[int, Tensor]:
        return self._outputs.get((call.entry.name, call.number), {})

    @cached_property
    def _outputs(self) -> dict[CallId, dict[int, Tensor]]:
        """What each call gave, as the layers that use it recorded."""
        outputs: dict[CallId, dict[int, Tensor]] = {}
        pairs = [pair for call in self.graph.calls for pair in zip(call.links, self._inputs(call))]
        shapes = [call.entry.declared.shape for call in self.graph.calls if call.entry.kind == "InputLayer"]
        fixed = all(shape and UNKNOWN not in shape[1:] for shape in shapes)  # or else calls may differ
        returned = self.returned if fixed else {}
        pairs += [(link, returned.get(index, Tensor())) for index, link in enumerate(self.graph.outputs)]
        for link, seen in pairs:
            known = outputs.setdefault(self.graph.target(link), {})
            if link.output < limits.OUTPUTS and known.get(link.output, Tensor()).rank is None:
                known[link.output] = seen
        return outputs

    def _inputs(self, call: Call) -> list[Tensor]:
        """What `call` got. Without a record in its links, that is what a layer called once was built for."""
        seen = [link.recorded for link in call.links]
        if self.graph.numbers[call.entry.name] == 1 and all(x.rank is None for x in seen):
            shape = decode(as_map(call.entry.saved.get("build_config")).get("input_shape"))
            shapes = shape if type(shape) is list and shape and type(shape[0]) is list else [shape]
            if len(shapes) == len(seen) and not call.entry.inner:
                return [template(each, None)._replace(dtype=x.dtype) for each, x in zip(shapes, seen)]
        return seen

    def stand_in(self, call: Call, reason: str) -> Op:
        entry = call.entry
        known = self.of(call) or {0: Tensor()}
        gave = [known.get(index, Tensor()) for index in range(max(known) + 1)]
        got = self._inputs(call)
        if any(x.rank is None for x in got):  # there is no telling whether the record is stale
            gave = [Tensor()] * len(gave)
        promised = template(entry.config.get("output_shape")) if entry.kind == "Lambda" else Tensor()
        if promised.rank is not None and gave[0].rank is None:
            gave[0] = promised._replace(dims=(ANY, *promised.dims))
        saved = entry.saved.get("weights")
        weights = [
            (template(weight[0]).shape or (), weight[1] is True)
            for weight in (saved if isinstance(saved, list) else ())
            if isinstance(weight, list) and len(weight) == 2
        ]
        function = entry.config.get("function")
        kind = (
            f"tf.{function}" if entry.kind.endswith("OpLambda") and isinstance(function, str) else entry.kind
        )
        compute = dtypes_of(entry.config.get("dtype"))["compute"] if kind == entry.kind else None
        return Opaque(reason, got, gave, compute, weights).presented_as(kind)
