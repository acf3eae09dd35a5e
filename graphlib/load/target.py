"""From a path or an object to a `Model`. A file that is malformed gives a model too: one that says why."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import PurePath

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.base.source_text import DOCUMENTS, text_of
from modelviz.graphlib.base.wording import did_you_mean
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.objects import load_object, refuse_vars

_AS_IT_IS = Request()


class NotAModel(Exception):
    """A YAML or JSON file that was found in a folder, and is something else."""


def load(target: object, request: Request = _AS_IT_IS, *, found: bool = False) -> Model:
    """Raises `ModelvizError` if there is nothing to load, and `NotAModel` only for a file that was `found`."""
    path, name = split_target(os.fspath(target)) if isinstance(target, str | os.PathLike) else (None, None)
    try:
        if path is None:
            model = load_object(target, request)
            return model._replace(name=model.name or "model")
        return _load_file(path, name, request, found)
    except Malformed as malformed:
        return Model(
            PurePath(path or "model").stem, diagnostics=[malformed.diagnostic], path=path, parsed=False
        )
    except OSError as error:
        raise ModelvizError(f"can't read {error.filename or path}: {error.strerror}") from None


def split_target(target: str) -> tuple[str, str | None]:
    """
    >>> split_target("net.py:Net"), split_target("a:b.yaml")
    (('net.py', 'Net'), ('a:b.yaml', None))
    """
    match = re.fullmatch(r"(.*\.py):(\w+)", target, re.IGNORECASE | re.DOTALL)
    return (match[1], match[2]) if match else (target, None)


def require_path(path: str) -> None:
    if not os.path.exists(path):
        folder, name = os.path.split(path)
        near = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        hint = did_you_mean(name, near)
        raise ModelvizError(f"no such file: {path}" + (f"; {hint}" if hint else ""))


def _load_file(path: str, name: str | None, request: Request, found: bool) -> Model:
    require_path(path)
    suffix = PurePath(path).suffix.lower()
    if os.path.isdir(path):
        raise ModelvizError(f"{path} is a folder; name one model file")
    if suffix == ".py":
        from modelviz.graphlib.load.python_file import load_python

        return load_python(path, name, request)
    if suffix == ".onnx":
        from modelviz.graphlib.frontends import onnx

        return onnx.load_file(path, _without_vars(request, path))
    if suffix in (".keras", ".h5", ".hdf5"):
        from modelviz.graphlib.frontends import keras

        return keras.load_file(path, _without_vars(request, path))
    if suffix not in DOCUMENTS:
        kinds = ".yaml, .yml, .json, .py, .onnx, .keras or .h5"
        raise ModelvizError(f"{path} is not a kind of file that modelviz reads: {kinds}")
    with open(path, "rb") as file:
        data = file.read(min(os.fstat(file.fileno()).st_size or limits.FILE_BYTES, limits.FILE_BYTES) + 1)
    if suffix == ".json" and (model := _load_config(data, path, request, found)):
        return model
    with collector_paused():
        return _load_document(data, path, request, found)


def _without_vars(request: Request, path: str) -> Request:
    refuse_vars(request, f"{path} has no vars; to change a size, use --input")
    return request


def _load_config(data: bytes, path: str, request: Request, found: bool) -> Model | None:
    """The model, if `data` is Keras's JSON or a Hugging Face config. In a folder, neither counts as one."""
    config = None
    if re.search(r'"(class_name|model_type)"', text_of(data)):
        with suppress(
            ValueError, RecursionError
        ):  # then the model file's reader says what is wrong, and where
            config = json.loads(data)
    if not isinstance(config, dict) or ("inputs" in config and "layers" in config):
        return None
    is_keras = "class_name" in config and "config" in config
    if found and (is_keras or "model_type" in config):
        raise NotAModel
    if is_keras:
        from modelviz.graphlib.frontends import keras

        return keras.load_config(config, path, _without_vars(request, path))
    if "model_type" in config:
        from modelviz.graphlib.frontends import torch

        return torch.load_config(config, path, request)
    return None


def _load_document(data: bytes, path: str, request: Request, found: bool) -> Model:
    from modelviz.graphlib.frontends.native.file.document import looks_like_a_model, read_document
    from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree, refuse_too_many_layers

    mentions = re.findall(r"\b(?:layers|op)\b", text_of(data)) if found else ["layers"]
    if not mentions:
        raise NotAModel
    try:
        if len(data) > limits.FILE_BYTES:
            message = f"the file is larger than {limits.FILE_BYTES // 2**20} MB, the limit for a model file"
            raise Malformed("limit", message, Location(path))
        refuse_too_many_layers(data, path)
        tree = read_tree(data, path)
    except Malformed:
        if "layers" in mentions:
            raise
        raise NotAModel from None
    if found and not looks_like_a_model(tree.root):
        raise NotAModel
    return read_document(tree, request)
