"""Live Keras as the judge: what a model gives when it runs, beside what we say of its config."""

import json
import os
import warnings

from frontends.keras.configs import report_on
from frontends.lowering import unfaithful
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import read_dtype
from support import need_module

os.environ["KERAS_BACKEND"] = "torch"
torch = need_module("torch")
keras = need_module("keras")
numpy = need_module("numpy")
L, ops = keras.layers, keras.ops

TRIALS = int(os.environ.get("MODELVIZ_TRIALS", 4))
BATCH = 2


def config_of(model):
    with warnings.catch_warnings(action="ignore"):
        return json.loads(model.to_json())


def model_of(function, *shapes):
    """A shape may start with its dtype."""
    specs = [shape if shape and isinstance(shape[0], str) else ("float32", *shape) for shape in shapes]
    inputs = [keras.Input(shape, dtype=dtype, name=f"x{i}") for i, (dtype, *shape) in enumerate(specs)]
    return keras.Model(inputs, keras.tree.flatten(function(*inputs)))


def counts(model):
    return [
        sum(int(numpy.prod(weight.shape)) for weight in weights)
        for weights in (model.trainable_weights, model.weights)
    ]


def theirs(model, free=12):
    """The outputs of a real run, with `free` for each None, and the numbers of trainable and of all scalars."""
    values = [ops.ones([BATCH, *(size or free for size in x.shape[1:])], x.dtype) for x in model.inputs]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        outputs = keras.tree.flatten(model(values if len(values) > 1 else values[0]))
    return [f"{read_dtype(y.dtype)}{list(y.shape)}" for y in outputs], *counts(model)


def ours(config, free=12):
    report = report_on(config if isinstance(config, dict) else config_of(config))
    assert report.unchecked == []
    if not report.ok:
        return "refused"
    assert not (wrong := unfaithful(report)), wrong

    def number(size):
        return sizes.substitute(
            size, {name: BATCH if name == "batch" else free for name in sizes.names_in(size)}
        )

    owned = [param for entry in report.nodes.values() for param in entry.result.params if not param.owner]
    outputs = [f"{y.tensor.dtype}{[number(dim.size) for dim in y.tensor.dims]}" for y in report.outputs]
    return outputs, report.parameters, sum(param.scalars for param in owned)
