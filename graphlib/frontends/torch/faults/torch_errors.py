"""Reads PyTorch's own exceptions, for the faults that have no rule of ours."""

from __future__ import annotations

import re

from modelviz.graphlib.frontends.torch.trace.data import Axis, Finding, Quote, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

_CODES = {
    "not-contiguous": r"view size is not compatible|Cannot view a tensor with shape",
    "axis": r"Dimension out of range|Dimension specified as|dim \d+ appears multiple|duplicate dims",
    "index-dtype": r"tensors used as indices must|dtype int\w*(/int64)? for index|index tensor|"
    r"Expected .*'indices' to have|long tensor for index|target dtype to be Long",
    "dtype-mismatch": r"same dtype|same type|should be the same|expected scalar type|Found dtype|mixed dtype|"
    r"can't be cast to|Promotion of|dtypes match|Expected .*dtype to be equal",
    "dtype": r"not implemented for '|bool tensor|boolean (mask|tensor)|floating.point|Expected .*dtype|"
    r"only support.* (float|bool)|only implemented on integer|scalar type|Boolean inputs not",
    "rank": r"\d-?D (\(\w+\) |or \d-?D )*(input|tensor)|number of dim|must be a matrix|too many indices|"
    r"-dimensional|spatial dimensions|\dD tensors expected|supposed to be a",
    "broadcast": r"broadcast|must match the (size|existing size)",
    "reshape": r"is invalid for input of size|don't multiply up",
    "index-range": r"out of bounds|index (k )?out of range|k not in range|Class values must be smaller",
    "not-divisible": r"divisible",
    "padding": r"Padding size|pad should be",
    "size-mismatch": r"size|shape|channel|mismatch|numel\(\) == 0",
}
SIZE_FREE = ("axis", "index-dtype", "dtype-mismatch", "dtype")
"""The codes of faults that are there at any size."""

_NOT_THE_MODELS = re.compile(
    r"not implemented for '(Half|BFloat16|ComplexHalf|Float8\w*|UInt\d+)'|Unsupported dtype (Half|BFloat16)|"
    r"ZeroDivision|linalg\.|probability|\bCPU\b(?!\w*Type)(?!\))|between 0 and 1|allocated size"
)
_BAD_ARGUMENT = re.compile(r"argument '\w+'|invalid combination|positive|greater than zero|expected 0 <")
_NEEDS_MORE = re.compile(
    r"(?i)cuda|gpu|cudnn|compiled|singular|is zero|converge|not implemented|memory|allocate"
)
_LACKS = {
    r"process group": "it can't run outside a distributed job",
    r"not attached to a `Trainer`": "it can't run outside Lightning's Trainer",
    r"QuantizedMeta": "quantized tensors can't be traced",
    r"(?i)expected sparse|sparse.*Strided": "sparse tensors are traced as dense ones",
}
_LONGEST, _MOST_LINES = 240, 12


def code_of(error: BaseException) -> str:
    return next((code for code, words in _CODES.items() if re.search(words, str(error))), "trace")


def is_about_templates(error: BaseException) -> bool:
    """False for an exception that made-up elements, or a kernel that only the CPU lacks, may have caused."""
    return not _NOT_THE_MODELS.search(str(error)) and code_of(error) != "trace"


def is_about_options(call: Invocation, error: Exception) -> bool:
    """Whether the CPU refused a call for something like `dilation=0`, which meta tensors let through.

    A half suits nearly every function of floats, but no one number suits every index or count.
    """
    if type(error) not in (RuntimeError, ValueError, IndexError) or _NOT_THE_MODELS.search(str(error)):
        return False
    name, module = (getattr(call.function, key, None) or "" for key in ("__name__", "__module__"))
    is_pytorchs = not module.startswith("torch._ops") and not re.match("_[^_]", name)
    has_only_floats = all(value.known is not None or value.meta.is_floating_point() for value in call.values)
    return is_pytorchs and has_only_floats and not _NEEDS_MORE.search(str(error))


def lack_behind(error: BaseException) -> str | None:
    """What a trace lacks, if that is why `error` was raised."""
    return next((lack for words, lack in _LACKS.items() if re.search(words, str(error))), None)


def gist(error: BaseException) -> str:
    """The first paragraph of its message, line by line."""
    lines = [line.rstrip().expandtabs(2) for line in str(error).strip().split("\n\n")[0].splitlines()]
    shown = [line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..." for line in lines[:_MOST_LINES]]
    return "\n".join([*shown, "..."] if len(lines) > _MOST_LINES else shown)


def with_its_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {gist(error)}"


def refusal_of(error: Exception) -> str:
    """Its code, or "form" if PyTorch couldn't read the call at all, as in `torch.cat(x, x)`."""
    if isinstance(error, TypeError) or _BAD_ARGUMENT.search(str(error)):
        return "form"
    return "size-mismatch" if "negative dimension" in str(error) else code_of(error)


def quoted(call: Invocation, error: Exception) -> Finding:
    """A finding in PyTorch's words, with whatever evidence those point to."""
    code, values = code_of(error), call.values
    data = [value for value in values if value.weight is None]
    parts = {"name": call.name, "tensors": data[:3], "complaint": _with_shapes_named(gist(error), data)}
    message = "{name} fails on {tensors}: {complaint}" if data else "{name} fails: {complaint}"
    found = Finding(code, message, parts=parts, quotes_numbers=code not in SIZE_FREE)
    if not data:
        return found
    if code in ("axis", "rank"):
        return found._replace(rank_of=data[0])
    if code in SIZE_FREE:
        return found._replace(dtype_of=_odd_one(data, code, str(error)))
    numbers = set(map(int, re.findall(r"\d+", str(error))))
    named: list[Axis] = [axis for value in data for axis in value.axes if axis.size in numbers]
    return found._replace(axes=named if len(named) == 1 else ())


def _with_shapes_named(complaint: str, tensors: list[Value]) -> Quote:
    """A list that is the shape of just one of `tensors` stands for it. One number alone could be anything."""
    shapes = [str(list(value.shape)) for value in tensors]
    owners = {
        shape: value for shape, value in zip(shapes, tensors) if value.rank > 1 and shapes.count(shape) == 1
    }
    plain = re.sub(r"torch\.Size\((\[[\d, ]*\])\)|Meta\w+Type\{(\[[\d, ]*\])\}", r"\1\2", complaint)
    pieces = re.split(r"((?<!size=)\[[\d, ]+\])", plain)
    return Quote(owners.get(piece, piece) for piece in pieces)


def _odd_one(values: list[Value], code: str, text: str) -> Value:
    if code == "index-dtype":
        return next((value for value in values[1:] if value.dtype not in ("i64", "bool")), values[0])
    if re.search("mask|condition", text) and len(values) > 1:
        return values["mask" in text]
    return next((value for value in values if value.dtype != "f32"), values[0])
