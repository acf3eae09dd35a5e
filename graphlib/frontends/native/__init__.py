"""Models that are written with our ops: the model file and the Python builder."""

from __future__ import annotations

from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.frontends.native.builder import Sequential, build
from modelviz.graphlib.ir.calls import Value
from modelviz.graphlib.ir.model import Model

SUFFIXES = dict.fromkeys(DOCUMENTS, True)


class Holder:
    """The base of the public `Model`."""

    _model: Model


def claims(target: Target) -> bool:
    return target.suffix in SUFFIXES or isinstance(target.value, Holder | Value | Sequential)


def load(target: Target, request: Request) -> Model:
    value = target.value
    if isinstance(value, Holder):
        return with_inputs(value._model, request.inputs)
    if isinstance(value, Value | Sequential):
        return with_inputs(build(value if isinstance(value, Value) else value(), name=""), request.inputs)
    from modelviz.graphlib.frontends.native.file.reading import read_file

    return read_file(target, request)
