"""Reads a file's graph and steps over its weights, so that a model of gigabytes costs no more than a small one."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.common.files import require_content

LARGEST_READ = 16_384
"""Bytes in an initializer. Only the name, dtype and shape of a larger one are read."""

_READ_AT_ONCE = 2**20
_HEADER = {TensorProto.DIMS_FIELD_NUMBER, TensorProto.DATA_TYPE_FIELD_NUMBER, TensorProto.NAME_FIELD_NUMBER}
_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or a .keras file",
    rb"\x80[\x02-\x05]": "a Python pickle, such as a PyTorch checkpoint",
    rb"\x89HDF": "an HDF5 file, such as a Keras model or its weights",
    rb"\x1f\x8b": "a gzip archive",
    rb"GGUF": "a GGUF file",
    rb"....ORTM": "a model in onnxruntime's own .ort format",
    rb"....TFL3": "a TensorFlow Lite model",
    rb'....\0\0\0\0\{"': "a safetensors file, which holds only weights",
    rb"(?i)\s*<(!doctype|html)": "a web page, perhaps from a failed download",
    rb"[\t\n\r -~]+\Z": "text",
}


class _Field(NamedTuple):
    """Where one field of a protobuf message lies: its key at `start`, and its payload from `body` to `stop`."""

    number: int
    start: int
    body: int
    stop: int


class _Truncated(Exception):
    """A field runs past the end of the file."""

    def __init__(self, field: _Field) -> None:
        self.field = field


def read_model(path: str) -> ModelProto:
    require_content(path)
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            model = _without_weights(data)
        except (DecodeError, _Truncated) as error:
            raise _refusal(data, path, error) from None
        if not model.HasField("graph"):
            raise _refusal(data, path, None)
    return model


def _without_weights(data: mmap.mmap) -> ModelProto:
    model = ModelProto()
    for field in _fields(data, 0, len(data)):
        if field.number == ModelProto.GRAPH_FIELD_NUMBER:
            _merge_graph(data, field, model.graph)
        else:
            model.MergeFromString(data[field.start : field.stop])
    return model


def _merge_graph(data: mmap.mmap, whole: _Field, graph: GraphProto) -> None:
    graph.SetInParent()
    unread = whole.body
    for field in _fields(data, whole.body, whole.stop):
        is_large = field.stop - field.body > LARGEST_READ
        if is_large or field.start - unread > _READ_AT_ONCE:
            graph.MergeFromString(data[unread : field.start])
            unread = field.start
        if is_large and field.number == GraphProto.INITIALIZER_FIELD_NUMBER:
            parts = (part for part in _fields(data, field.body, field.stop) if part.number in _HEADER)
            graph.initializer.add().MergeFromString(b"".join(data[part.start : part.stop] for part in parts))
            unread = field.stop
    graph.MergeFromString(data[unread : whole.stop])


def _fields(data: mmap.mmap, start: int, stop: int) -> Iterator[_Field]:
    while start < stop:
        key, body = _varint(data, start)
        number, kind = divmod(key, 8)
        if kind == _DELIMITED:
            length, body = _varint(data, body)
        elif kind == _VARINT:
            length = _varint(data, body)[1] - body
        elif kind in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[kind]
        else:
            raise DecodeError
        field = _Field(number, start, body, body + length)
        if number == 0:
            raise DecodeError
        if field.stop > stop:
            raise _Truncated(field) if stop == len(data) else DecodeError()
        yield field
        start = field.stop


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    if start < len(data) and (number := data[start]) < 0x80:
        return number, start + 1
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise DecodeError


def _refusal(data: mmap.mmap, path: str, error: Exception | None) -> Malformed:
    head = data[:256]
    other = next((what for mark, what in _OTHER_FORMATS.items() if re.match(mark, head, re.DOTALL)), None)
    starts_well = head[0] == ModelProto.IR_VERSION_FIELD_NUMBER * 8
    help = "export or download it again"
    if other and not starts_well:
        message, help = (
            f"this is not an ONNX model, but {other}",
            "name the file that the ONNX exporter wrote",
        )
    elif starts_well and isinstance(error, _Truncated):
        message = f"the file is truncated: it has {len(data):,} bytes, of at least {error.field.stop:,}"
    elif starts_well and error:
        message = "the file starts like an ONNX model, but is truncated or damaged"
    elif error:
        message = "this is not an ONNX model"
        help = "if it holds a model's external weights, name the small file that holds the graph"
    else:
        message = "the file holds no graph: it is truncated, or holds only weights"
    return Malformed("bad-file", message, Location(path), help)
