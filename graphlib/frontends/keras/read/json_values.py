"""Values as Keras writes them in JSON: tensors, arrays, tuples and slices, in the forms of Keras 2 and 3."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue, Malformed
from modelviz.graphlib.shapes.dtypes import DType, read_dtype
from modelviz.graphlib.shapes.policies.keras import NARROWED
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import Tensor, tensor


def damaged(message: str, help: str | None = None, code: str = "bad-file") -> Malformed:
    """The error for a config that describes no graph."""
    return Malformed(code, message, None, help)


class Link(NamedTuple):
    """One output of one call of a layer. `recorded` is what Keras saw there when it saved the model."""

    layer: str
    call: int
    output: int
    recorded: Tensor = Tensor()


def as_map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def is_integer(value: object) -> bool:
    return type(value) is int and abs(value) <= limits.SIZE


def dtype_named(value: object) -> DType:
    try:
        return read_dtype(value) if isinstance(value, str) else None
    except BadValue:
        return None


def template(shape: object, dtype: object = None) -> Tensor:
    """A saved shape and dtype. What can't be read is unknown."""
    shape = decode(shape)
    readable = type(shape) is list and len(shape) <= limits.RANK
    if not readable or not all(size is None or (is_integer(size) and size >= 0) for size in shape):
        return Tensor(dtype_named(dtype))
    return tensor(dtype_named(dtype), [UNKNOWN if size is None else size for size in shape])


def array(value: object, dtype: DType = None) -> Tensor:
    """The template of nested lists of numbers."""
    shape: list[int] = []
    while type(value) is list and len(shape) < limits.RANK:
        shape.append(len(value))
        value = value[0] if value else 0.0
    implied = {bool: "bool", int: "i32", float: "f32", str: "string"}.get(type(value))
    return tensor(dtype or implied, shape)._replace(weak=dtype is None) if implied else Tensor()


def link(value: object, recorded: Tensor | None = None) -> Link | None:
    """`[layer, call, output]`, which Keras 2 follows with the call's keywords."""
    if type(value) is not list or len(value) not in (3, 4) or not isinstance(value[0], str):
        return None
    numbered = all(is_integer(number) and number >= 0 for number in value[1:3])
    return Link(value[0], value[1], value[2], recorded or Tensor()) if numbered else None


def decode(value: Any, bare_links: bool = False, depth: int = 0) -> Any:
    """`value` with lists for tuples, `Link`s for tensors and `Tensor`s for arrays."""
    if depth > limits.NESTING:
        raise damaged(f"a value is nested more than {limits.NESTING} deep, the limit", code="limit")
    if isinstance(value, list):
        if bare_links and len(value) > 2 and value[0] == "_CONSTANT_VALUE":
            return decode(value[2], False, depth + 1)
        return (bare_links and link(value)) or [decode(item, bare_links, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    config = as_map(value.get("config"))
    match value.get("class_name"):
        case "__keras_tensor__":
            recorded = template(decode(config.get("shape"), False, depth + 1), config.get("dtype"))
            return link(decode(config.get("keras_history"), False, depth + 1), recorded) or recorded
        case "__tuple__" | "TensorShape":
            items = value.get("items", config.get("value", value.get("config")))
            return decode(items, bare_links, depth + 1)
        case "__numpy__" | "__tensor__":
            dtype = dtype_named(config.get("dtype"))
            is_numpy = value["class_name"] == "__numpy__"  # Keras makes a tensor of 32 bits from it
            return array(config.get("value"), NARROWED.get(dtype or "", dtype) if is_numpy else dtype)
        case "__ellipsis__":
            return ...
        case "__slice__":
            value = config
    if value.keys() == {"start", "stop", "step"}:
        return slice(*(decode(value[key], bare_links, depth + 1) for key in ("start", "stop", "step")))
    return {key: decode(item, bare_links, depth + 1) for key, item in value.items()}


def leaves(value: object) -> Iterator[Any]:
    """What a structure holds, in Keras's order: a map goes by its sorted keys."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [item[key] for key in sorted(item, reverse=True)]
        elif isinstance(item, slice):
            pending += [item.step, item.stop, item.start]
        elif type(item) is list:
            pending += reversed(item)
        else:
            yield item


def links_in(value: object) -> list[Link]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Link)]
