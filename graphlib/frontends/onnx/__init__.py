"""ONNX files and protos, as flat models. Nothing here runs a model or reads its weights."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from modelviz.graphlib.base.errors import missing_extra
from modelviz.graphlib.frontends.common.front_end import Target
from modelviz.graphlib.frontends.common.request import Request, refuse_vars
from modelviz.graphlib.ir.model import Model

if TYPE_CHECKING:
    from onnx import ModelProto

SUFFIXES = {".onnx": True}


def claims(target: Target) -> bool:
    return target.suffix in SUFFIXES or target.is_instance_of("onnx", "ModelProto")


def load(target: Target, request: Request) -> Model:
    refuse_vars(request, f"{target.path} has no vars; to change a size, use --input")
    if find_spec("onnx") is None:
        raise missing_extra("onnx", "reading ONNX files")
    from modelviz.graphlib.frontends.onnx.read.file import read_model
    from modelviz.graphlib.frontends.onnx.translate.graph import translate

    proto = read_model(target.path) if target.path else cast("ModelProto", target.value)
    return translate(proto, target.path or None, request)
