"""Options and names as a model file spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.engine.check import Run
from modelviz.graphlib.frontends.native.read_options import read_op
from modelviz.graphlib.ir.op import Op, fields_of
from modelviz.graphlib.ir.options.subscript import Subscript
from modelviz.graphlib.ir.options.var_scope import NO_VARS
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_template import Pattern
from modelviz.graphlib.shapes.tensor import Tensor

_PLAIN = re.compile(r"[A-Za-z_(/\d]([\w ()*/+.>-]*[\w)])?|-[\w(.][\w ()*/+.-]*(?<! )", re.ASCII)
_WORDS = ("null", "true", "false", "yes", "no", "on", "off", "y", "n")
_MOST_VALUES_KEPT = 256
_NORMS_OF_FEATURES = ("layer_norm", "rms_norm")


class Name(str):
    """Text that must stay text, though it may look like a number."""


def flow(value: object) -> str:
    """YAML on one line.

    >>> flow({"op": "index", "at": ":, 0", "axes": (1, 2), "bias": False, "name": Name("1"), "eps": 1e-05})
    '{op: index, at: ":, 0", axes: [1, 2], bias: false, name: "1", eps: 1e-05}'
    """
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{flow(key)}: {flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    if isinstance(value, float) and math.isinf(value):
        return ".inf" if value > 0 else "-.inf"
    if isinstance(value, bool | None):
        return "null" if value is None else str(value).lower()
    text = str(value)
    is_ambiguous = isinstance(value, str) and (
        text.lower() in _WORDS[:7] or re.fullmatch(r"[-+.\d_e]*\d", text)
    )
    if _PLAIN.fullmatch(text) and not is_ambiguous:
        return text
    return yaml.dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()


def as_data(value: Any) -> Any:
    """An option as numbers, sizes, text, tuples and dicts."""
    if isinstance(value, Subscript | Tensor | Pattern):
        return str(value)
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return tuple(map(as_data, value))
    if isinstance(value, float):
        return shortest(value)
    return "?" if sizes.is_unknown(value) else value


def shortest(number: float) -> float:
    """A number that was stored as f32, without the digits that widening it added.

    >>> shortest(9.999999747378752e-06), shortest(0.1), shortest(2.0**31 - 1)
    (1e-05, 0.1, 2147483647.0)
    """
    import numpy

    if not abs(number) < 1e6:  # the largest f32, rounded, might no longer be one
        return number
    is_narrow = number != 0 and float(numpy.float32(number)) == number
    return float(str(numpy.float32(number)) if is_narrow else f"{number:.15g}")


def options_of(op: Op) -> dict[str, Any]:
    """Every option of `op`, those at their defaults too."""
    options = {key: as_data(getattr(op, key)) for key in fields_of(type(op))}
    for key in "takes", "gives":
        if len(options.get(key) or ()) == 1:
            (options[key],) = options[key]
    if (
        isinstance(value := options.get("value"), float)
        and op.kind == "constant"
        and not math.isfinite(value)
    ):
        options["value"] = str(value)
    return options


def read_back(cls: type[Op], given: Mapping[str, Any], run: Run, inputs: Sequence[Tensor | None]) -> Op:
    """An op of a lowering as the file will have it, less the options that say nothing new there."""
    options = {key: as_data(given[key]) for key in fields_of(cls) if given.get(key) is not None}
    if cls.kind == "constant" and "value" in options:
        options["value"] = _as_numbers(options["value"])
    if options.get("strides") == options.get("kernel_size") and cls.kind.endswith("pool"):
        options.pop("strides", None)
    settled = _implied(cls.kind, options, run)
    if inputs and inputs[0] and inputs[0].rank:
        is_first = (options.get("channels") or run.channels) == "first" and cls.kind not in _NORMS_OF_FEATURES
        settled.update(_implied_by(inputs[0], options.get("channel_index"), is_first))
    options = {key: _shortest(cls, key, value) for key, value in options.items() if settled.get(key) != value}
    if options.get("padding") == 0 and cls.kind != "conv_transpose":
        del options["padding"]
    if cls.kind == "constant" and str(options.get("value")).count(",") > _MOST_VALUES_KEPT:
        options = {"shape": _shape_of(options.pop("value")), **options}
    op, problems = read_op(cls, options, NO_VARS, lambda key: None)
    if problems:
        raise BadValue(problems[0].message)
    return op


def _implied(kind: str, options: Mapping[str, Any], run: Run) -> dict[str, object]:
    """The values that options have in the file when they are left out."""
    implied: dict[str, object] = {"channels": run.channels, "param_dtype": run.model.param_dtype}
    if kind in ("batch_norm", "group_norm", *_NORMS_OF_FEATURES):
        implied.update(affine=True)
    if kind in _NORMS_OF_FEATURES:
        implied.update(axes=(-1,))
    if kind == "param":
        implied.update(dtype=run.model.param_dtype)
    if kind == "constant" and "value" in options:
        implied.update(shape=_shape_of(options["value"]))
    return implied


def _implied_by(x: Tensor, channel_index: object, is_first: bool) -> dict[str, object]:
    """Those that a layer reads from its input `x`, unless its channels stand in an unusual place."""
    rank = len(x.dims)
    if channel_index not in (None, *((1,) if is_first else (-1, rank - 1))):
        return {}
    channels = x.dims[1 if is_first and rank > 1 else -1].size
    return {"channel_index": channel_index, "in_channels": channels, "in_features": x.dims[-1].size}


def _shortest(cls: type[Op], key: str, value: Any) -> Any:
    """One size in place of the same one for each axis."""
    is_per_axis = (
        fields_of(cls)[key].kind.label.endswith(("size or list", "number or list", "pairs"))
        and key != "splits"
    )
    if not (is_per_axis and isinstance(value, tuple) and len(set(value)) == 1):
        return value
    if not isinstance(each := value[0], tuple):
        return each
    is_even = each[0] == each[1] and not str(each[0]).startswith("-")
    return (
        each[0] if is_even and cls.kind != "conv_transpose" else value
    )  # there a pair may mean something else


def _shape_of(value: object) -> tuple[int, ...]:
    return (len(value), *_shape_of(value[0])) if isinstance(value, tuple) and value else ()


def _as_numbers(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_as_numbers, value))
    return int(value) if isinstance(value, bool) else value
