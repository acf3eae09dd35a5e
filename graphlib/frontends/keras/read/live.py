"""The config of a model that is in memory, with what a file would not tell."""

from __future__ import annotations

import json
import warnings
from typing import Any

from modelviz.graphlib.base.code_owners import home_of
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.keras.read.call_graph import SUBCLASSED


def config_of(model: Any) -> dict[str, Any]:
    if not hasattr(model, "_nodes_by_depth") and not hasattr(model, "pop"):  # nor is it a Sequential
        raise Malformed("bad-file", SUBCLASSED[0].format(type(model).__name__), None, SUBCLASSED[1])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about loading a lambda, which we never do
            config: dict[str, Any] = json.loads(model.to_json())
    except Exception as error:  # it runs the get_config of the user's layers
        reason = " ".join(str(error).split())[:200]
        message = f"Keras can't describe this model: {type(error).__name__}: {reason}"
        raise Malformed("bad-file", message, None, "give each custom layer a get_config method") from None
    _annotate(config, model)
    return config


def _annotate(config: dict[str, Any], model: Any) -> None:
    """Note each layer's identity and weights: JSON loses sharing between models, and custom weights."""
    layers = {layer.name: layer for layer in getattr(model, "layers", ())}
    for entry in config["config"].get("layers", ()) if layers else ():
        layer = layers.get(entry.get("name") or entry["config"].get("name"))
        if layer is not None:
            trainable = {id(weight) for weight in layer.trainable_weights}
            entry["shared_object_id"] = id(layer)
            entry.setdefault("module", home_of(type(layer)))  # Keras 2 leaves it out
            entry["weights"] = [[list(weight.shape), id(weight) in trainable] for weight in layer.weights]
            _annotate(entry, layer)
