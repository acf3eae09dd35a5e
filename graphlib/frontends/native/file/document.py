"""Reads a YAML or JSON model file."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import Any, NamedTuple

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.errors import BadValue, Malformed, NoSuchName
from modelviz.graphlib.base.wording import did_you_mean, listed, quote
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.frontends.native.declaration import Body, Layer
from modelviz.graphlib.frontends.native.expand import expand
from modelviz.graphlib.frontends.native.file.layers import BodyReader, check_block, unknown_key
from modelviz.graphlib.frontends.native.file.variables import open_scope
from modelviz.graphlib.frontends.native.file.yaml_tree import Map, Tree
from modelviz.graphlib.frontends.native.read_options import bad_option
from modelviz.graphlib.ir.dialect import Dialect
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.ir.options.option_types import Channels, DTypeName, Kind, kind_of, one_of
from modelviz.graphlib.ir.options.var_scope import NO_VARS, Scope
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.tensor import REST, Tensor

VERSION = 1
KEYS = (
    *("name", "description", "version", "framework", "channels", "param_dtype", "causal"),
    *("vars", "inputs", "layers", "blocks", "outputs"),
)
_START = "a model file has inputs (name: template) and a list of layers"
_FRAMEWORK_NAMES = {"pytorch": "torch", "axon": "nx"}


class Document(NamedTuple):
    body: Body
    """The layers as they are written, with their blocks and repeats."""
    scope: Scope
    model: Model


def read_document(tree: Tree, request: Request) -> Model:
    return open_document(tree, request).model


def open_document(tree: Tree, request: Request) -> Document:
    root, file = tree.root, tree.file
    if not isinstance(root, Map):
        message = "the file is empty" if root is None else "the file is not a map of keys"
        raise Malformed("bad-structure", message, Location(file, 1, 1), _START)
    version = _setting(root, "version", kind_of(int), NO_VARS)
    if version not in (None, VERSION):
        help = (
            "upgrade modelviz; or, if this is meant as your model's own version, remove it"
            if version > VERSION
            else f"write version: {VERSION}"
        )
        message = f"the file is in version {version} of the format, but this modelviz reads version {VERSION}"
        raise Malformed("version", message, root.near("version"), help)
    problems = list(tree.problems)
    for key in root:
        if key not in KEYS and key not in tree.anchor_keys and not key.startswith(("x-", "$")):
            problems.append(unknown_key("a model", key, KEYS, root.near(key)))
            if root.get("layers") is None or root.get("inputs") is None:
                raise Malformed("unknown-key", problems[-1].message, root.near(key), problems[-1].help)
    scope = _scope(root, request)
    sources = _sources(root, scope)
    templates = [
        *(layer.what.template for layer in sources if isinstance(layer.what, Source)),
        *request.inputs.values(),
    ]
    scope = Scope(
        scope.values, {dim.name for template in templates for dim in template.dims if dim.name}, scope.places
    )
    blocks = _section(root, "blocks", "name: block")
    problems += [problem for name in blocks for problem in check_block(name, blocks)]
    if isinstance(framework := root.get("framework"), str):
        root["framework"] = _FRAMEWORK_NAMES.get(framework.lower(), framework)
    settings = Model(
        _setting(root, "name", kind_of(str), NO_VARS) or PurePath(file).stem,
        path=file,
        dialect=Dialect(POLICIES[_setting(root, "framework", one_of(*POLICIES), scope) or "nx"]),
        channels=_setting(root, "channels", kind_of(Channels), scope),
        param_dtype=_setting(root, "param_dtype", kind_of(DTypeName), scope) or "f32",
        causal=_setting(root, "causal", kind_of(str), NO_VARS),
        var_names=[*scope.values, *(name for block in blocks.values() for name in block.get("vars") or ())],
    )
    declared_dims = [dim for template in templates[: len(sources)] for dim in template.dims]
    size_names = {name for dim in declared_dims for name in sizes.names_in(dim.size)}
    reader = BodyReader(blocks, scope, settings.dialect.policy, size_names)
    declared = reader.read("the model", root, scope, (), sources)
    if not declared.layers:
        raise Malformed("bad-structure", "the model has no inputs and no layers", root.near("layers"), _START)
    model = expand(declared, settings._replace(diagnostics=[*problems, *reader.problems]))
    given = {name: _with_vars(template, scope) for name, template in request.inputs.items()}
    return Document(declared._replace(written=root), scope, with_inputs(model, given))


def looks_like_a_model(root: object) -> bool:
    """Whether a file that was found in a folder is meant as a model."""
    if not isinstance(root, Map) or "layers" in root or "inputs" not in root:
        return isinstance(root, Map) and "layers" in root
    pending: list[object] = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, Map) and "op" in item:
            return True
        pending += item.values() if isinstance(item, Map) else item if isinstance(item, list) else ()
    return False


def _setting(root: Map, key: str, kind: Kind, scope: Scope) -> Any:
    try:
        return None if root.get(key) is None else kind.read(root[key], scope)
    except BadValue as bad:
        raise Malformed("bad-option", f"{key}: {bad.message}", root.near(key), bad.help) from None


def _section(root: Map, key: str, form: str) -> Map:
    section = root.get(key) or Map()
    if not isinstance(section, Map):
        help = f"under {key}, write each as {form}, indented and with no '- '"
        raise Malformed("bad-structure", f"{key} must be a map", root.near(key), help)
    return section


def _scope(root: Map, request: Request) -> Scope:
    written = _section(root, "vars", "name: value")
    for name, value in request.vars.items():
        if name not in written:
            hint = did_you_mean(name, written) or f"its vars are: {listed(written, most=12) or 'none'}"
            raise NoSuchName(f"{root.file} has no var {quote(name)}; {hint}", "vars", name)
        written[name] = value
    return open_scope(NO_VARS, written, {}, {})


def _sources(root: Map, scope: Scope) -> list[Layer]:
    inputs = _section(root, "inputs", "name: f32[batch, 8]")
    layers = []
    for name, value in inputs.items():
        at, problems = inputs.locate_value(name), list[Diagnostic]()
        try:
            template = read_template(_with_dtype_var(scope.resolve(value), scope), scope.number)
        except BadValue as bad:
            template = Tensor()
            problems.append(bad_option("", bad, at, "bad-template"))
        layers.append(Layer(name, Source.made_of({"template": template}), location=at, problems=problems))
    return layers


def _with_vars(template: Tensor, scope: Scope) -> Tensor:
    """A template from `--input`, in which the file's vars mean what they do in its own templates."""
    numbers = {name: value for name, value in scope.values.items() if type(value) is int}
    dims = (
        dim if dim is REST else dim._replace(size=sizes.substitute(dim.size, numbers))
        for dim in template.dims
    )
    return template._replace(dims=tuple(dims))


def _with_dtype_var(value: object, scope: Scope) -> object:
    if isinstance(value, str):
        return re.sub(r"^\w+(?=\[)", lambda dtype: str(scope.resolve(dtype[0])), value)
    return {key: scope.resolve(item) for key, item in value.items()} if isinstance(value, Map) else value
