"""ONNX's dtypes, types and tensors as templates."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from onnx import SparseTensorProto, TensorProto, TypeProto, numpy_helper

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.frontends.common.ids import Ids
from modelviz.graphlib.frontends.onnx.infer import constants
from modelviz.graphlib.frontends.onnx.infer.sequences import Contents, container
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.parse_size import ANY_SIZE, evaluate
from modelviz.graphlib.shapes.sizes import UNKNOWN, Expr, Size
from modelviz.graphlib.shapes.tensor import Tensor, tensor


def dtype_named(name: str) -> DType:
    """The dtype that ONNX calls `name`, such as `FLOAT` or `uint8`."""
    try:
        return dtypes.read_dtype(name)
    except BadValue:
        return None


DTYPES = {number: dtype for name, number in TensorProto.DataType.items() if (dtype := dtype_named(name))}
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

_MOST_FOLLOWED = {
    **dict.fromkeys(("i32", "i64"), constants.MOST),
    **dict.fromkeys(("bool", "i8", "u8", "i16", "u16", "u32", "u64"), constants.MOST_FLOATS),
    **dict.fromkeys(("f16", "bf16", "f32", "f64"), constants.MOST_FLOATS),
}


def stored_tensor(proto: TensorProto | SparseTensorProto) -> Tensor:
    """An initializer or a constant, with its elements if they are few and stand in the file itself."""
    shape = (
        [size if size >= 0 else UNKNOWN for size in proto.dims] if len(proto.dims) <= limits.RANK else None
    )
    if isinstance(proto, SparseTensorProto):
        return tensor(DTYPES.get(proto.values.data_type), shape)
    dtype, value = DTYPES.get(proto.data_type), None
    small = constants.small_shape(shape)
    inside = proto.data_location != TensorProto.EXTERNAL
    if inside and small is not None and math.prod(small) <= _MOST_FOLLOWED.get(dtype or "", -1):
        with suppress(ValueError, TypeError):  # the data doesn't fill the shape: weights are often stripped
            numbers = numpy_helper.to_array(proto).ravel().tolist()
            value = tuple(map(float if dtype in dtypes.FLOATS else int, numbers))
    return tensor(dtype, shape, cast("Sequence[Size] | None", value))


def template_of(proto: TypeProto, size_named: Callable[[str], Size]) -> Tensor:
    """`size_named` reads a size that is not a number. It gets "" for one that has no name."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            declared = getattr(proto, field)
            shape = [
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else size_named(str(dim.dim_param))
                for dim in declared.shape.dim
            ]
            ranked = declared.HasField("shape") and len(shape) <= limits.RANK
            return tensor(DTYPES.get(declared.elem_type), shape if ranked else None)
        case "sequence_type":
            return container(Contents(template_of(proto.sequence_type.elem_type, lambda name: UNKNOWN)))
        case "optional_type":
            return template_of(proto.optional_type.elem_type, size_named)._replace(optional=True)
    return Tensor()


class SizeNames:
    """A file's labels for sizes, which may be any text, as expressions that Python can evaluate."""

    def __init__(self) -> None:
        self._sizes: dict[str, Size] = {}
        self._names = Ids()
        self._anonymous = 0

    def introduce(self, label: str) -> Size:
        """The size that an input's `label` stands for."""
        label = label.strip()
        if not label or label.lower() in ANY_SIZE:
            self._anonymous += 1
            return sizes.anonymous(self._anonymous)
        if label not in self._sizes:
            formula = self._formula(label)
            self._sizes[label] = self._name(label) if formula is None else formula
        return self._sizes[label]

    def find(self, label: str) -> Size:
        """What `label` stands for elsewhere in the file: unknown, unless an input introduced it."""
        return self._sizes.get(label.strip(), UNKNOWN)

    def _formula(self, label: str) -> Size | None:
        """`past + seq` and `2*half` are arithmetic. `past + 1` is what some exporters call any total length."""
        if label.isidentifier() or label.isdecimal() or re.fullmatch(r"\w+ ?\+ ?1|\w+(-\w+)+", label):
            return None
        with suppress(BadValue, RecursionError):
            if isinstance(size := evaluate(label, self.introduce), Expr):
                return size
        return None

    def _name(self, label: str) -> Size:
        stem = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")[:60]
        if not stem.isidentifier():
            stem = f"n{stem}"
        if keyword.iskeyword(stem) or stem in ("min", "max"):
            stem += "_"
        name = self._names.fresh(stem, lambda clashes: f"_{clashes}")
        return sizes.symbol(name)
