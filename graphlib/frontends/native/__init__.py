"""Models that are written with our ops: the model file and the Python builder."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.ir.model import Model

SUFFIXES = dict.fromkeys(DOCUMENTS, True)


class Holder:
    """The base of the public `Model`."""

    _model: Model


def claims(target: Target) -> bool:
    return target.suffix in SUFFIXES or isinstance(target.value, Holder | Value) or _is_sequential(target)


def _is_sequential(target: Target) -> bool:
    """By name, since the builder imports every op, and a project whose results are kept needs none."""
    return target.is_instance_of("modelviz", "Sequential")


def load(target: Target, request: Request) -> Model:
    value: Any = target.value
    if isinstance(value, Holder):
        return with_inputs(value._model, request.inputs)
    if isinstance(value, Value) or _is_sequential(target):
        from modelviz.graphlib.frontends.native.builder import build

        return with_inputs(build(value if isinstance(value, Value) else value(), name=""), request.inputs)
    from modelviz.graphlib.frontends.native.file.reading import read_file

    return read_file(target, request)
