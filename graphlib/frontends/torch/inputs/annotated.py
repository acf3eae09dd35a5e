"""Reads jaxtyping annotations, such as `Float[Tensor, "batch seq width"]`, as templates."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, get_args

from torch import nn

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.inputs.guesses import for_first_layers
from modelviz.graphlib.frontends.torch.tensors import dtype_name
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.tensor import Tensor

_BATCH = ("batch", "b", "B", "bs", "batch_size")
_NAME = r"[^\W\d][\w.]*"


def templates_for(
    module: nn.Module, signature: Signature, missing: Sequence[str], given: Mapping[str, Tensor]
) -> dict[str, Tensor] | None:
    """None unless every missing argument has an annotation that can be read."""
    hints = [
        _array_type(signature.annotations.get(name), getattr(module, signature.method)) for name in missing
    ]
    if not all(hints):
        return None
    axes = {name: [_axis(word) for word in hint.dim_str.split()] for name, hint in zip(missing, hints)}
    known: dict[str, object] = (
        {} if given else dict(_sizes_of_first_layer(module, axes[missing[0]], hints[0]))
    )
    for name, template in given.items():
        if hint := _array_type(signature.annotations.get(name), getattr(module, signature.method)):
            words = [_axis(word) for word in hint.dim_str.split()]
            known |= zip(words, template.shape or ()) if len(words) == template.rank else ()

    def size(match: re.Match[str]) -> str:
        found = _kept_by(module, match[0]) or known.get(match[0])
        return match[0] if found is None else f"({found})"

    with suppress(BadValue):
        return {
            name: read_template(
                f"{_dtype(hint, module)}[{', '.join(re.sub(_NAME, size, axis) for axis in axes[name])}]"
            )
            for name, hint in zip(missing, hints)
        }
    return None


def _array_type(annotation: Any, method: Any) -> Any:
    if isinstance(annotation, str) and "[" in annotation:  # from `from __future__ import annotations`
        try:
            annotation = eval(annotation, dict(inspect.unwrap(method).__globals__))
        except Exception:  # its names may be imported only for type checkers
            return None
    return next((each for each in (annotation, *get_args(annotation)) if hasattr(each, "dim_str")), None)


def _axis(word: str) -> str:
    """`*batch` and `...` stand for any number of axes, and are checked as one."""
    word = word.rpartition("=")[2].lstrip("#*?").replace("{", "").replace("}", "")
    return "batch" if word == "..." else "?" if word.startswith("_") else word


def _kept_by(module: nn.Module, name: str) -> int | None:
    """The size that the module or its config keeps under this name, such as `d_model`."""
    if name in _BATCH:
        return None
    for holder in module, getattr(module, "config", None), getattr(module, "cfg", None):
        value: object = holder
        for part in name.removeprefix("self.").split("."):
            value = getattr(value, part, None)
        if type(value) is int:
            return value
    return None


def _sizes_of_first_layer(module: nn.Module, axes: Sequence[str], hint: Any) -> dict[str, int]:
    """A name for the features or the channels stands for the one size that the first layer takes."""
    guess = next(for_first_layers(module), None)
    shape = read_template(guess).shape if guess and _dtype(hint, module)[0] in "fb" else None
    if not shape or len(axes) < 2 or not isinstance(shape[-1], int):
        return {}
    is_a_convolution = len(shape) > 2 and isinstance(shape[1], int)
    if is_a_convolution and len(axes) != len(shape):
        return {}
    is_channels_last = re.fullmatch(r"c|ch\w*", axes[-1], re.IGNORECASE)
    axis = axes[1] if is_a_convolution and not is_channels_last else axes[-1]
    size = shape[1] if is_a_convolution else shape[-1]
    return {axis: size} if isinstance(size, int) else {}


def _dtype(hint: Any, module: nn.Module) -> str:
    allowed = hint.dtypes if isinstance(hint.dtypes, tuple | list) else ["float32"]
    weight = next((each for each in module.parameters() if each.is_floating_point()), None)
    if weight is not None and str(weight.dtype).removeprefix("torch.") in allowed:
        return dtype_name(weight.dtype) or "f32"
    return next((name for name in ("float32", "int64", "bool") if name in allowed), str(allowed[-1]))
