"""Finds tensors that would stay on the CPU when the module and its inputs move to a GPU."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.statements import statements_in
from modelviz.graphlib.frontends.torch.tensors import FACTORIES, names
from modelviz.graphlib.frontends.torch.trace.data import Call, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.training.authors import assignment_of, methods_of
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, original, warning

_REFUSE_TWO_DEVICES = names(
    "add sub rsub mul div floordiv mod pow maximum minimum max min eq ne gt ge lt le and or xor logical_and "
    "logical_or where masked_fill lerp addcmul cat concat concatenate stack matmul mm bmm addmm baddbmm mv dot outer "
    "einsum linear bilinear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d embedding gather "
    "index_select scatter scatter_add index_add grid_sample cdist cosine_similarity layer_norm batch_norm group_norm "
    "scaled_dot_product_attention multi_head_attention_forward recurrent_layer lstm_cell gru_cell rnn_tanh_cell "
    "rnn_relu_cell cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss kl_div binary_cross_entropy "
    "binary_cross_entropy_with_logits"
)
"""Indexing and `copy_` are among the calls that do take a tensor from the CPU. So does any call, for a scalar."""


class _Left(NamedTuple):
    """A tensor that stays on the CPU."""

    at: Location
    help: str


Device: TypeAlias = _Left | Literal["follows"] | None


def wrong_devices(traced: Traced) -> Iterator[Placed]:
    devices = _Devices(traced)
    reported: set[Location] = set()
    for call in traced.invocations:
        given = [devices.of(value) for value in call.values]
        arrays = (device for device, value in zip(given, call.values) if value.rank and 0 not in value.shape)
        left = [device for device in arrays if isinstance(device, _Left)]
        follows = "follows" in given or (
            call.name == "recurrent_layer" and id(call.module) in devices.modules
        )
        if left and follows and call.stem in _REFUSE_TWO_DEVICES and left[0].at not in reported:
            reported.add(left[0].at)
            if not (_sets_a_default(left[0].at.file) or _minds_the_device(left[0].at, call.node)):
                message = (
                    "this tensor stays on the CPU when the model moves to a GPU, and "
                    f"{call.node.kind} will then refuse it"
                )
                meets = call.node.location, "it meets the model's tensors here"
                yield warning(call.node, "wrong-device", message, left[0].help, meets, at=left[0].at)
        devices.note(call, given)


def _sets_a_default(file: str) -> bool:
    text = "".join(linecache.getlines(file))
    return any(
        words in text for words in ("set_default_device", "set_default_tensor_type", "with torch.device")
    )


def _minds_the_device(made_at: Location, meets: Call) -> bool:
    """A trace has no GPU. So it misses what the code on the way does under a test such as `if x.is_cuda`."""
    for at in filter(None, (made_at, meets.location, *meets.callers)):
        functions = (each for each in statements_in(at.file) if isinstance(each, ast.FunctionDef))
        around = (each for each in functions if each.lineno <= (at.line or 0) <= (each.end_lineno or 0))
        branches = (
            node for each in around for node in ast.walk(each) if isinstance(node, ast.If | ast.IfExp)
        )
        if any(re.search("cuda|gpu|cpu|device", ast.unparse(each.test).lower()) for each in branches):
            return True
    return False


class _Devices:
    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self.modules = set(map(id, traced.modules.values()))
        self._registered = {
            id(tensor)
            for module in traced.modules.values()
            for tensor in (*module._parameters.values(), *module._buffers.values())
        }
        inputs = (call.outputs[0] for call in traced.trace.calls if call.kind == "input")
        self._of: dict[Value, Device] = dict.fromkeys(inputs, "follows")

    def of(self, value: Value) -> Device:
        value = original(value)
        if value not in self._of:
            self._of[value] = (
                "follows" if value.identity in self._registered else self._of_an_attribute(value)
            )
        return self._of[value]

    def _of_an_attribute(self, value: Value) -> Device:
        """Unknown if the method that sets it speaks of a device, or the class moves its own tensors."""
        holder = self._traced.holders.get(value.identity) if value.identity and not value.trains_as else None
        found = holder and value.weight is None and assignment_of(holder.module, holder.name)
        if not holder or not found:
            return None
        methods = methods_of(holder.module)
        setters = [method for method in methods if f"self.{holder.name} = " in ast.unparse(method.tree)]
        if any(method.tree.name in ("to", "cuda", "_apply") for method in methods) or any(
            word in ast.unparse(method.tree).lower()
            for method in (found[1], *setters)
            for word in ("device", "cuda")
        ):
            return None
        return _Left(
            found[0], f'keep it with self.register_buffer("{holder.name}", ...), so that it moves too'
        )

    def note(self, call: Invocation, given: list[Device]) -> None:
        node, device = call.node, self._of_the_result(call, given)
        for output in call.outputs:
            if output.moved_to == "cpu" and self._traced.authors.wrote(node):
                self._of[output] = _Left(node.location, "move it back with .to(x.device), or drop the .cpu()")
            else:
                self._of[output] = None if output.moved_to else device

    def _of_the_result(self, call: Invocation, given: list[Device]) -> Device:
        if call.kwargs.get("device") is not None:
            return None
        if not given:
            is_made = call.name in FACTORIES and not call.node.is_layer and "device" not in call.kwargs
            if is_made and self._traced.authors.wrote(call.node):
                return _Left(
                    call.node.location, f"pass device=x.device to {call.name}, where x is one of the inputs"
                )
            return None
        if call.name == "type_as":
            return given[-1]
        if call.stem not in _REFUSE_TWO_DEVICES:
            return given[0]
        if "follows" in given:
            return "follows"
        left = [device for device, value in zip(given, call.values) if value.rank] or given
        return None if None in given else left[0]
