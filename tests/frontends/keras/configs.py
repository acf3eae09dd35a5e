"""Small configs in the forms that Keras 3 and Keras 2 write, for tests that need no Keras."""

from modelviz.graphlib.frontends.common.request import Request, read_overrides
from modelviz.graphlib.frontends.keras.loading import load_config
from modelviz.graphlib.infer import infer


def report_on(config, **inputs):
    return infer(load_config(config, "model.json", Request(read_overrides(inputs))))


def errors(report):
    return [(each.node, each.code) for each in report.diagnostics if each.severity == "error"]


def gives(report):
    return [str(output.tensor) for output in report.outputs]


def source(name, *shape, dtype="float32"):
    return layer("InputLayer", name, batch_shape=[None, *shape], dtype=dtype)


def tensor(name, call=0, output=0):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, output]}}


def layer(kind, name, *calls, **options):
    """Each call is the name of the layer that feeds it, a `tensor`, or a list of those."""

    def argument(fed):
        return (
            tensor(fed) if isinstance(fed, str) else [*map(argument, fed)] if isinstance(fed, list) else fed
        )

    nodes = [{"args": [argument(fed)], "kwargs": {}} for fed in calls]
    config = {"name": name, **options}
    return {
        "module": "keras.layers",
        "class_name": kind,
        "name": name,
        "config": config,
        "inbound_nodes": nodes,
    }


def functional(*layers, name="model", calls=()):
    """Its output is that of the last layer's last call."""
    inputs = [[each["name"], 0, 0] for each in layers if each["class_name"] == "InputLayer"]
    last = layers[-1]
    output = [last["name"], max(len(last["inbound_nodes"]) - (last["class_name"] != "Functional"), 0), 0]
    return layer("Functional", name, *calls, layers=list(layers), input_layers=inputs, output_layers=[output])


def sequential(*layers):
    return {"class_name": "Sequential", "config": {"name": "model", "layers": list(layers)}}


def old(kind, name, *nodes, **options):
    """A layer as Keras 2 puts it in an HDF5 file: with no module, and with lists for tensors."""
    return {
        "class_name": kind,
        "name": name,
        "config": {"name": name, **options},
        "inbound_nodes": list(nodes),
    }
