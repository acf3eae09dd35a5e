"""Finds the rule for a saved layer, reads its options, and lines its call's tensors up with the rule."""

from __future__ import annotations

import re
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from modelviz.graphlib.base import limits
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.frontends.common.steps import snake_case
from modelviz.graphlib.frontends.keras.read.call_graph import Call, Entry, read_entry
from modelviz.graphlib.frontends.keras.read.json_values import (
    Link,
    array,
    as_map,
    decode,
    dtype_named,
    links_in,
)
from modelviz.graphlib.frontends.keras.rules import FUNCTIONS, LAYERS
from modelviz.graphlib.frontends.keras.rules.base import (
    Common,
    Layer,
    Reading,
    options_of,
    takes_one,
    tensors_of,
)
from modelviz.graphlib.frontends.keras.rules.functions import tensorflow
from modelviz.graphlib.ir.op import Field
from modelviz.graphlib.ir.options.var_scope import NO_VARS

_KERAS = ("keras", "tf_keras", "keras_core", "tensorflow")
_FIRST_ARGUMENTS = ("inputs", "x", "x1", "sequences", "images", "data")
_WRAPPED = ("layer", "backward_layer", "cell", "cells", "layers")
_MOST_WRAPPERS = 8
_NAMESAKE = "it seems to be a custom layer with a built-in's name"
_INITIALIZED = lazy_pattern(
    r"(Einsum)?Dense|\w*Conv\w*|Embedding|(Batch|Layer|Group)Normalization|PReLU|(LSTM|GRU|SimpleRNN)(Cell)?|MultiHeadAttention"
)
"""The built-in layers whose configs name their initializers, in every version of Keras."""
_SWITCHES = "exclusive reverse sliding_window"
"""Options that our ops lack, and that change which elements are read. A layer that turns one on has no lowering."""
_REFINEMENTS = """antialias crop_to_aspect_ratio dropout mask_zero noise_shape pad_to_aspect_ratio recurrent_dropout
    stateful threshold"""
"""Options that change only the values. Unless its rule takes it, one of these makes a layer's lowering inexact."""


class NoRule(Exception):
    """The layer can't be judged, for the reason given."""


def bind(call: Call) -> tuple[Layer, list[Any]]:
    """The op for `call`, and the values that go in. Raises `BadValue` for a fault in a built-in layer."""
    entry = call.entry
    if entry.kind.endswith("OpLambda") or _is_function(entry):
        try:
            return _bind_function(call)
        except BadValue:
            raise NoRule("there is no rule for it with these arguments") from None
    try:
        return _bind(call, _layer(entry, 0, call))
    except BadValue as bad:
        if "module" not in entry.saved and bad.code in ("missing-option", "input-count"):
            raise NoRule(_NAMESAKE) from None
        raise


def _is_function(entry: Entry) -> bool:
    """The op `Add` or the layer `Add`? HDF5 files name no module, but there only layers are `trainable`."""
    if "module" in entry.saved:
        return re.match(r"keras(_core)?(\.src)?\.ops", str(entry.saved["module"])) is not None
    nodes = entry.saved.get("inbound_nodes")
    keras_3 = isinstance(nodes, list) and any("args" in as_map(node) for node in nodes[:1])
    return keras_3 and "trainable" not in entry.config and entry.kind in FUNCTIONS


def _bind_function(call: Call) -> tuple[Layer, list[Any]]:
    entry = call.entry
    if entry.kind.endswith("OpLambda"):
        kind = f"tf.{entry.config.get('function')}"
        saved = {}  # its dtype is the layer's, not the function's
        reading, call = tensorflow.translate(call)
    else:
        kind = f"ops.{snake_case(entry.kind)}"
        saved, reading = entry.config, FUNCTIONS.get(entry.kind)
    if reading is None:
        raise NoRule("there is no rule for this function")
    given = {**saved, **_named(call, reading)}
    if reading.keywords:
        given[reading.keywords] = {
            key: value for key, value in call.kwargs.items() if key not in reading.call
        }
    return _bind(call, _configured(kind, reading, given, is_function=True))


def _named(call: Call, reading: Reading) -> dict[str, Any]:
    """The call's arguments, by name."""
    names = reading.call or [each.name for each in tensors_of(reading.rule)]
    return {**call.kwargs, **dict(zip(names, [list(call.args)] if reading.spreads else call.args))}


def _layer(entry: Entry, depth: int, call: Call | None = None) -> Layer:
    module = entry.saved.get("module", "keras")
    if entry.kind == "Lambda":
        raise NoRule("a Lambda is Python code, which is never run")
    if entry.kind not in LAYERS or str(module).partition(".")[0] not in _KERAS or entry.inner:
        raise NoRule(
            "it is a custom layer, whose code is never run" if depth == 0 else "it wraps a custom layer"
        )
    if depth > _MOST_WRAPPERS:
        raise NoRule(f"it wraps layers more than {_MOST_WRAPPERS} deep")
    if entry.config.get("time_major"):
        raise NoRule("there is no rule for time_major")
    reading = LAYERS[entry.kind]
    if "module" not in entry.saved and _lacks_initializers(entry):
        raise NoRule(_NAMESAKE)
    given = {**entry.config, **(_named(call, reading) if call else {})}
    for key in options_of(reading.rule).keys() & _WRAPPED:
        if isinstance(saved := entry.config.get(key), list):
            given[key] = [_wrapped(key, each, depth) for each in saved]
        elif saved is not None:
            given[key] = _wrapped(key, saved, depth)
    spatial = int(match[1]) if (match := re.search(r"(\d)D", entry.kind)) else None
    fields = dtypes_of(entry.config.get("dtype"))
    fields["activation"] = _activation_layer(entry.config.get("activation"), depth)
    return _configured(entry.kind, reading, given, spatial=spatial, trainable=entry.trainable, **fields)


def _lacks_initializers(entry: Entry) -> bool:
    """Where a file names no modules, this tells a custom class from the built-in of the same name."""
    is_whole = entry.config.keys() >= {"name", "trainable", "dtype"}
    names_one = any(key.endswith("_initializer") for key in entry.config)
    return is_whole and not names_one and _INITIALIZED.fullmatch(entry.kind) is not None


def _activation_layer(saved: object, depth: int) -> Layer | None:
    """A built-in layer that is given as an activation. Any other callable is taken to work on each element."""
    if not isinstance(as_map(saved).get("config"), dict):
        return None
    try:
        layer, identity = _wrapped("activation", saved, depth), as_map(saved).get("shared_object_id")
    except (NoRule, BadValue):
        return None
    return (
        layer.with_options({"identity": identity if isinstance(identity, int) else None})
        if takes_one(layer)
        else None
    )


def _configured(kind: str, reading: Reading, given: Mapping[str, Any], **fields: Any) -> Layer:
    own = options_of(reading.rule)
    settings = _options({name: own[name] for name in own if name not in reading.fixed}, given)
    common = _options({name: field for name, field in options_of(Common).items() if name not in own}, given)
    if any(map(given.get, _SWITCHES.split())):
        reading = reading._replace(lowers=False)
    is_refined = any(given.get(name) for name in _REFINEMENTS.split() if name not in own)
    if is_refined or given.get("recurrent_activation", "sigmoid") != "sigmoid":
        reading = reading._replace(exact=False)
    layer = Layer(reading=reading, settings={**settings, **reading.fixed}, common=Common(**common), **fields)
    return layer.presented_as(
        kind,
        family=settings["layer"].family if "layer" in settings else reading.family,
        glyph=reading.ours and reading.ours.glyph,
        dtype_rule=reading.dtype_rule,
        cuts_on_purpose=reading.cuts_on_purpose,
    )


def _wrapped(key: str, saved: object, depth: int) -> Layer:
    if not isinstance(as_map(saved).get("class_name"), str):
        raise BadValue(f"{key} must be a layer", code="missing-option")
    return _layer(read_entry(saved), depth + 1)


def dtypes_of(policy: object) -> dict[str, Any]:
    """What a dtype policy such as `mixed_float16` or `int8_from_float32` says."""
    config = as_map(as_map(policy).get("config"))
    name = policy if isinstance(policy, str) else config.get("source_name") or config.get("name")
    mode, _, name = str(name or "float32").rpartition("_from_")
    compute = dtype_named(name.removeprefix("mixed_"))
    stored = None if name.startswith("mixed_") or compute not in ("f16", "bf16", "f64") else compute
    quantized = {"int8": "i8", "int4": "i4"}.get(str(mode or config.get("mode"))[:4])
    return {"compute": compute, "param_dtype": stored, "quantized": quantized}


def _options(fields: Mapping[str, Field], given: Mapping[str, Any]) -> dict[str, Any]:
    options = {}
    for name, field in fields.items():
        value = decode(given.get(name))
        if value is None and field.default is Parameter.empty:
            raise BadValue(f"the config has no {name}", code="missing-option")
        try:
            options[name] = field.default if value is None else field.kind.read(value, NO_VARS)
        except BadValue as bad:
            if name in _WRAPPED:
                raise NoRule("there is no rule for it around such a layer") from None
            raise BadValue(f"{name} {bad.message}", bad.help) from None
    return options


def _bind(call: Call, op: Layer) -> tuple[Layer, list[Any]]:
    parameters, given = tensors_of(op.reading.rule), _named(call, op.reading)
    names = [name for name, _, _ in parameters]
    if names[0] not in given:
        given[names[0]] = next((given[key] for key in _FIRST_ARGUMENTS if key in given), None)
    first = given[names[0]]
    if "initial_state" in names and type(first) is list and len(first) > 1:  # as Keras 2 saves it
        given.update({names[0]: first[0], "initial_state": first[1:]})
    values: list[Any] = []
    slots: dict[str, int | range] = {}
    for name, several, needed in parameters:
        items = _tensors(given.get(name), several)
        if len(items) > 1 and op.reading.takes_structures:
            raise NoRule("there is a rule only for one tensor going in")
        if (needed and not items) or (len(items) > 1 and not several):
            wanted = "a list of tensors" if several else "one tensor"
            what = f" as {name}" if name != names[0] else ""
            message = f"{op.kind} takes {wanted}{what}, got {counted(len(items), 'tensor')}"
            help = "merge them first, with Concatenate or Add" if items else None
            raise BadValue(message, help, "input-count")
        if several and items:
            slots[name] = range(len(values), len(values) + len(items))
        elif items:  # a tensor that comes twice keeps its first slot, so that a rule can see that it is one
            again = isinstance(items[0], Link) and items[0] in values
            slots[name] = values.index(items[0]) if again else len(values)
        values += items
    used = {id(value) for value in values}
    unread = [link for link in call.links if id(link) not in used]
    places = range(len(values), len(values) + len(unread))
    return op.with_options({"slots": slots, "unread": places}), values + unread


def _tensors(value: object, several: bool) -> list[Any]:
    """The links, numbers and constant arrays in one argument."""
    if value is None:
        return []
    if isinstance(value, dict):
        return list(links_in(value))
    if type(value) is list and (several or links_in(value)):
        return [each for item in value for each in _tensors(item, False)]
    if isinstance(value, int) and abs(value) > limits.SIZE:
        return [1]
    return [array(value) if type(value) is list or isinstance(value, str) else value]
