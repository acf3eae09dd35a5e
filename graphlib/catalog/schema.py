"""The model file's JSON Schema, read from the op classes. It is for editors; `check` is the judge."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib.base.codes import WARNINGS
from modelviz.graphlib.frontends.native.file.document import VERSION
from modelviz.graphlib.ir.op import REQUIRED, Op, fields_of
from modelviz.graphlib.ir.options.spellings import other_spellings
from modelviz.graphlib.ir.registry import OPS, RESERVED
from modelviz.graphlib.shapes.policies import POLICIES


def _about(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": text, **schema}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/definitions/{name}"}


_TEXT = {"type": "string"}
_NAME = {"type": ["string", "number", "boolean"]}
_FLAG = {"type": ["boolean", "string"]}
_REFERENCE = {"type": ["string", "number", "null"]}
_REFERENCES = {
    "anyOf": [
        _REFERENCE,
        {"type": "array", "items": _REFERENCE},
        {"type": "object", "additionalProperties": _REFERENCE},
    ]
}
_LAYER_KEYS = {
    "op": _about("An op, or the name of a block.", _ref("op")),
    "name": _about("By default the op's name and a count, such as dense_0.", _NAME),
    "label": _about("What pictures call it. Its id doesn't change.", {}),
    "description": _TEXT,
    "inputs": _about("What feeds it; by default the layer above.", _REFERENCES),
    "expect": _about("A template that the output must match.", {"type": ["string", "array", "object"]}),
    "repeat": _about("Apply it this many times in a row.", {"type": ["integer", "string"]}),
    "copies": _about("Apply this many copies side by side, each with its own weights.", {}),
    "shares": _about("Use the parameters of this layer.", _NAME),
    "trainable": _about("false freezes its parameters.", _FLAG),
    "allow": _about(
        "Warnings to silence here.", {"anyOf": [_TEXT, {"type": "array", "items": {"enum": list(WARNINGS)}}]}
    ),
    "param_dtype": _about("The dtype of its parameters.", _TEXT),
}
_BODY_KEYS = {
    "description": _TEXT,
    "vars": _about("Named values, which options can use.", {"type": "object"}),
    "layers": {"type": "array", "items": {"anyOf": [_ref("op"), _ref("layer")]}},
    "outputs": _about("By default the last layer.", _REFERENCES),
}


def json_schema() -> dict[str, Any]:
    block = {
        **_BODY_KEYS,
        "inputs": _about("Names, or name: template.", {"type": ["string", "array", "object"]}),
        "label": _about("What pictures call each use of it.", _NAME),
        "opaque": _about("Always draw it as one node.", _FLAG),
    }
    template = {"type": ["string", "array", "object"], "examples": ["f32[batch, 8]"]}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A modelviz model",
        "type": "object",
        "required": ["layers"],
        "properties": {
            "name": _about("By default the file's stem.", _NAME),
            "version": _about("The format's version.", {"enum": [VERSION, str(VERSION)]}),
            "framework": _about("Whose dtype rules and channel order apply.", {"enum": list(POLICIES)}),
            "causal": _about(
                "An axis of the inputs along which no output may see a later position.", {"type": "string"}
            ),
            "channels": _about("In place of the framework's.", {"enum": ["first", "last"]}),
            "param_dtype": _about("The parameters' dtype; by default f32.", _TEXT),
            "inputs": _about("name: template", {"type": "object", "additionalProperties": template}),
            "blocks": {"type": "object", "additionalProperties": _ref("block")},
            **_BODY_KEYS,
        },
        "definitions": {
            "op": {"anyOf": [{"enum": sorted(OPS)}, _TEXT]},
            "block": {
                "type": "object",
                "required": ["layers"],
                "properties": block,
                "additionalProperties": False,
            },
            "layer": {
                "type": "object",
                "required": ["op"],
                "properties": _LAYER_KEYS,
                "allOf": [_options_of(OPS[kind]) for kind in sorted(OPS) if kind != "linear"],
            },
        },
    }


def _options_of(cls: type[Op]) -> dict[str, Any]:
    fields = [field for field in fields_of(cls).values() if field.name not in _LAYER_KEYS]
    others = {field.name: other_spellings(field.name) for field in fields}
    unlisted = "|".join(
        (*_LAYER_KEYS, r"\w+_initializer", *(name for names in others.values() for name in names))
    )
    options = {
        field.name: _about(field.doc, {"anyOf": [field.kind.schema, {"type": ["string", "null"]}]})
        for field in fields
    }
    condition = {"properties": {"op": {"const": cls.kind}}}
    if cls.kind not in RESERVED:  # it may be the user's own block, with any options, so only describe ours
        return {"if": condition, "then": {"properties": {each.name: _about(each.doc, {}) for each in fields}}}
    then = {
        "properties": options,
        "patternProperties": {f"^({unlisted})$": True},
        "additionalProperties": False,
    }
    required = [
        {"anyOf": [{"required": [name]} for name in (field.name, *others[field.name])]}
        for field in fields
        if field.default is REQUIRED
    ]
    return {
        "if": condition,
        "then": {**then, "allOf": required} if required else then,
    }
