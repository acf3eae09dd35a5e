"""What Keras does to the weights that a rule declares."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.engine.recording import RecordingCheck
from modelviz.graphlib.ir.report import Param
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, spell


def adapt_kernels(c: RecordingCheck, lora_rank: int | None, quantized: DType) -> None:
    """Quantizing or LoRA freezes a kernel, and LoRA adds two small ones."""
    for index, kernel in enumerate(c.params if lora_rank or quantized else ()):
        if kernel.name in ("kernel", "reverse_kernel"):
            c.lowers = False
            c.params[index] = kernel._replace(trainable=False, dtype=quantized or kernel.dtype)
        if kernel.name == "kernel" and lora_rank:
            c.param("lora_kernel_a", *kernel.shape[:-1], lora_rank)
            c.param("lora_kernel_b", lora_rank, *kernel.shape[-1:])


def hold_to_built(c: Check, built: Sequence[tuple[Size, ...]]) -> None:
    """Weights have fixed sizes: those that they were `built` with, or else at least some."""
    arrived = [dim for x in c.inputs if x for dim in x.dims]
    if not any(dim.doubtful for dim in arrived):
        for param, shape in zip(c.params, built or [()] * len(c.params)):
            _hold(c, param, shape, arrived)
    for index, shape in enumerate(built if len(built) == len(c.params) else ()):
        if isinstance(scalars := sizes.product(shape), int):
            c.params[index] = c.params[index]._replace(shape=shape, scalars=scalars)


def _hold(c: Check, param: Param, built: tuple[Size, ...], arrived: Sequence[Dim]) -> None:
    for axis, size in enumerate(param.shape):
        if c.size_guessed:
            return
        source = next((dim for dim in reversed(arrived) if dim.size == size), Dim(size))
        fixed = built[axis] if len(built) == len(param.shape) else UNKNOWN
        if isinstance(fixed, int):
            if not c.equal(size, fixed):
                needs = f"{c.inputs[0]} needs {spell(param.shape)}"
                message = f"its {param.name} was built as {spell(built)}, but {needs}"
                help = "keep the size that the model was built for, or build it again with this input"
                c.error("size-mismatch", message, help, dims=(source, Dim(fixed)))
        elif size is not UNKNOWN and not c.node.shares and not isinstance(c.run.facts.simplify(size), int):
            message = f"its {param.name} needs a fixed size, but gets {size}, which varies"
            help = "give the Input a number in place of None, or use global pooling before this layer"
            c.error("size-mismatch", message, help, dims=(source,))
