"""ONNX files and protos, as flat models. Nothing here runs a model or reads its weights."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from modelviz.graphlib.base.errors import missing_extra
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model

if TYPE_CHECKING:
    from onnx import ModelProto


def load_file(path: str, request: Request) -> Model:
    _require_onnx()
    from modelviz.graphlib.frontends.onnx.read.file import read_model
    from modelviz.graphlib.frontends.onnx.translate.graph import translate

    return translate(read_model(path), path, request)


def load_proto(proto: object, request: Request) -> Model:
    _require_onnx()
    from modelviz.graphlib.frontends.onnx.translate.graph import translate

    return translate(cast("ModelProto", proto), None, request)


def _require_onnx() -> None:
    if find_spec("onnx") is None:
        raise missing_extra("onnx", "reading ONNX files")
