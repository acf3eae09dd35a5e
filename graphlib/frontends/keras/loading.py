"""From a Keras config to a `Model`."""

from __future__ import annotations

from typing import Any

from modelviz.graphlib.base.diagnostics import Location
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.engine.propagate import Engine
from modelviz.graphlib.frontends.common.request import Request, with_inputs
from modelviz.graphlib.frontends.keras.read.call_graph import read_model
from modelviz.graphlib.frontends.keras.translate.flatten import flatten
from modelviz.graphlib.ir.model import Model


def load_config(config: dict[str, Any], path: str | None, request: Request) -> Model:
    """The model that `config`, as `json.loads` gives it, describes."""
    try:
        model = flatten(read_model(config), path)
    except Malformed as error:
        error.diagnostic = error.diagnostic._replace(location=Location(path) if path else None)
        raise
    return with_inputs(_built(model), request.inputs) if request.inputs else model


def _built(model: Model) -> Model:
    """`model` with the weights that its own inputs give it, which any other inputs then have to fit."""
    engine = Engine(model)
    engine.propagate()
    nodes = []
    for node, _, result in engine.nodes.values():
        built = tuple(param.shape for param in result.params)
        nodes.append(node._replace(op=node.op.with_options({"built": built})) if built else node)
    return model._replace(nodes=nodes)
