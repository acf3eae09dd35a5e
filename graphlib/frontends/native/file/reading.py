"""From the bytes of a YAML or JSON file to its model, if it holds one."""

from __future__ import annotations

import json
import re

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.base.gc_pause import making_what_lasts
from modelviz.graphlib.base.source_text import text_of
from modelviz.graphlib.frontends.common.front_end import NotAModel, Target
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.frontends.native.file.document import looks_like_a_model, read_document
from modelviz.graphlib.frontends.native.file.yaml_errors import refuse_no_break_spaces
from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree, refuse_too_many_layers
from modelviz.graphlib.ir.model import Model


def read_file(target: Target, request: Request) -> Model:
    """Of the files that are met in a folder, a malformed one is reported only if it mentions `layers`."""
    data, path = target.data, target.path
    mentions = re.findall(r"\b(?:layers|op)\b", text_of(data)) if target.found else ["layers"]
    if not mentions:
        raise NotAModel
    with making_what_lasts():
        try:
            if len(data) > limits.FILE_BYTES:
                message = (
                    f"the file is larger than {limits.FILE_BYTES // 2**20} MB, the limit for a model file"
                )
                raise Malformed("limit", message, Location(path))
            refuse_too_many_layers(data, path)
            tree = read_tree(data, path)
        except Malformed:
            if "layers" in mentions:
                raise
            raise NotAModel from None
        if target.found and not looks_like_a_model(tree.root):
            raise NotAModel
        if target.suffix == ".json" and not looks_like_a_model(tree.root):
            _require_strict_json(data, path)
        try:
            model = read_document(tree, request)
        except Malformed:
            refuse_no_break_spaces(data, path)
            raise
        if any(found.severity == "error" for found in model.diagnostics):
            refuse_no_break_spaces(data, path)
        return model


def _require_strict_json(data: bytes, path: str) -> None:
    """A library's config ends up here if it has a slip that YAML forgives, such as a trailing comma."""
    text = text_of(data)
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        if re.search(r'"(model_type|architecture|_?class_name)"', text):
            at = Location(path, error.lineno, error.colno)
            raise Malformed("syntax", f"this is not valid JSON: {error.msg}", at) from None
