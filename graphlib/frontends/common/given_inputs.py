"""Reads the inputs that a caller gives, by name or by position, into templates and plain values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from modelviz.graphlib.base.errors import BadValue, ModelvizError
from modelviz.graphlib.frontends.common.nests import is_array, parts_of
from modelviz.graphlib.frontends.common.request import POSITION, Request, read_overrides
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.tensor import Tensor


def read_inputs(given: object) -> Request:
    """
    >>> request = read_inputs({"x": "f32[2, 8]", "steps": "3", "data": {"y": "i64[2]"}})
    >>> request.inputs, request.values
    ({'x': f32[2, 8], 'data.y': i64[2]}, {'steps': 3})
    """
    if given is None:
        return Request()
    if isinstance(given, Mapping):
        is_real = bool(parts_of(given, "", _is_tensor))
        request = _by_name(given, is_real)
        return request._replace(as_batch=by_position([given])) if is_real else request
    if not isinstance(given, list | tuple) or hasattr(given, "_fields"):
        request = by_position([given])
        return request._replace(as_batch=by_position(given)) if isinstance(given, tuple) else request
    if given and all(type(item) is int for item in given):
        return by_position([read_overrides({f"{POSITION}0": given})[f"{POSITION}0"]])
    return by_position(given)._replace(as_batch=by_position([given]) if given else None)


def by_position(arguments: list[object] | tuple[object, ...]) -> Request:
    values = {f"{POSITION}{at}": value for at, value in enumerate(arguments)}
    parts: dict[str, object] = {}
    for name, value in values.items():
        is_one = _has_a_template(value) or _is_meant_as_a_template(value)
        parts |= {name: value} if is_one else parts_of(value, name, _stands_for_a_tensor)
    return Request(read_overrides(parts), values=values)


def _by_name(given: Mapping[object, object], is_real: bool) -> Request:
    """Beside real tensors, text is just text. Otherwise it is what a command line would hold."""
    templates: dict[str, Tensor] = {}
    values: dict[str, object] = {}
    for key, value in given.items():
        name = str(key)
        is_nest = isinstance(value, Mapping | list | tuple) or not (is_array(value) or isinstance(value, str))
        is_long_form = isinstance(value, Mapping) and "shape" in value and not parts_of(value, "", _is_tensor)
        if is_nest and not is_long_form and (parts := parts_of(value, name, _stands_for_a_tensor)):
            if isinstance(value, Mapping) and not any(map(_is_tensor, parts.values())):
                inner = _by_name({f"{name}.{each}": part for each, part in value.items()}, is_real)
                templates |= inner.inputs
                values |= inner.values
            else:
                templates |= read_overrides(parts)
                values[name] = value
            continue
        try:
            templates |= read_overrides({name: value})
        except ModelvizError as error:
            if is_long_form or _has_a_template(value) or _is_meant_as_a_template(value):
                raise
            if isinstance(value, str) and not is_real and re.match(r"\s*[(\[]\s*[a-z]+\d*\s*\[", value):
                members = enumerate(re.findall(r"\w+\s*\[[^][]*\]", value))
                form = " and ".join(f"'{name}.{at}={each}'" for at, each in members)
                raise ModelvizError(f"{name} is a tuple, so give each member as an input: {form}") from None
            from modelviz.graphlib.frontends.common.user_code import literal

            values[name] = value if is_real else literal(value)
            if values[name] is value and isinstance(value, str) and not is_real:
                hint = (
                    f""", and text needs its own quotes, as in "{name}='{value}'\"""" * value.isidentifier()
                )
                raise ModelvizError(f"{error}{hint}") from None
    return Request(templates, values=values)


def _has_a_template(value: Any) -> bool:
    """A random key of JAX is an array too, but stays a plain value."""
    return is_array(value) and not str(value.dtype).startswith("key<")


def _is_tensor(value: object) -> bool:
    """Inside a batch, a NumPy array stays what it is."""
    return is_array(value) and hasattr(value, "requires_grad")


def _is_meant_as_a_template(value: object) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, str) and bool(re.match(r"\s*[\w.]+\s*\[", value)))


def _stands_for_a_tensor(value: object) -> bool:
    if _is_meant_as_a_template(value):
        with suppress(BadValue):
            return read_template(value) is not None
    return _is_tensor(value)
