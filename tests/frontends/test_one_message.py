"""One fault has one message, whichever front end the model came through."""

import json

import pytest

import modelviz as mv
from support import need_module, report_of, report_of_text

FAULTS = {
    "dense": "the last axis must be 4 (in_features), but it is 5 in f32[batch, 5]",
    "channels": "axis 1 must be 3 (in_channels), but it is 1 in f32[batch, 1, 8, 8]",
    "kernel": "a window of 5 doesn't fit axis 2 of f32[batch, 3, 2, 8], which is 2",
    "pool": "a window of 5 doesn't fit axis 2 of f32[batch, 3, 2, 8], which is 2",
    "embedding": "the indices reach 11, but the table has only 9 entries",
}
TEMPLATES = {
    "dense": "f32[batch, 5]",
    "channels": "f32[batch, 1, 8, 8]",
    "kernel": "f32[batch, 3, 2, 8]",
    "pool": "f32[batch, 3, 2, 8]",
    "embedding": "f32[batch, 12, 4]",
}


def from_a_model_file(fault):
    layers = {
        "dense": "{op: dense, in_features: 4, units: 3}",
        "channels": "{op: conv, in_channels: 3, filters: 4, kernel_size: 3}",
        "kernel": "{op: conv, filters: 4, kernel_size: 5}",
        "pool": "{op: max_pool, kernel_size: 5, strides: 1}",
        "embedding": "{op: iota, shape: [12]}, {op: embedding, vocab_size: 9, embedding_size: 4}",
    }
    return report_of_text(f"framework: torch\ninputs: {{x: '{TEMPLATES[fault]}'}}\nlayers: [{layers[fault]}]")


def from_the_builder(fault):
    layers = {
        "dense": mv.Dense(3, in_features=4),
        "channels": mv.Conv(4, 3, in_channels=3),
        "kernel": mv.Conv(4, 5),
        "pool": mv.MaxPool(5, strides=1),
        "embedding": lambda x: x + mv.Embedding(9, 4)(mv.Iota([12])()),
    }
    return report_of(mv.Model(layers[fault](mv.Input("x", TEMPLATES[fault])), framework="torch"))


def from_pytorch(fault):
    torch = need_module("torch")

    class Positions(torch.nn.Embedding):
        def forward(self, x):
            return x + super().forward(torch.arange(x.size(1), device=x.device))

    layers = {
        "dense": torch.nn.Linear(4, 3),
        "channels": torch.nn.Conv2d(3, 4, 3),
        "kernel": torch.nn.Conv2d(3, 4, 5),
        "pool": torch.nn.MaxPool2d(5, 1),
        "embedding": Positions(9, 4),
    }
    return report_of(layers[fault], {"x": TEMPLATES[fault]})


def from_onnx(fault):
    need_module("onnx")
    from frontends.onnx.models import check

    nodes, weights = {
        "dense": ("y = Gemm<transB = 1>(x, w)", {"w": (3, 4)}),
        "channels": ("y = Conv(x, w)", {"w": (4, 3, 3, 3)}),
        "kernel": ("y = Conv(x, w)", {"w": (4, 3, 5, 5)}),
        "pool": ("y = MaxPool<kernel_shape = [5, 5]>(x)", {}),
        "embedding": ("ids = Constant<value_ints = [0, 11]>()\ny = Gather(w, ids)", {"w": (9, 4)}),
    }[fault]
    return check(f"g ({TEMPLATES[fault].replace('f32', 'float')} x) => (y) {{ {nodes} }}", **weights)


FRONT_ENDS = from_a_model_file, from_the_builder, from_pytorch, from_onnx


def errors(report):
    return [found.message for found in report.diagnostics if found.severity == "error"]


@pytest.mark.parametrize("load", FRONT_ENDS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_size_has_one_message(fault, load):
    assert errors(load(fault)) == [FAULTS[fault]]


@pytest.mark.parametrize(
    ("fault", "kind", "options"),
    [("kernel", "Conv2D", {"filters": 4, "kernel_size": 5}), ("pool", "MaxPooling2D", {"pool_size": 5})],
)
def test_keras_has_it_too(tmp_path, fault, kind, options):
    """Keras sizes its weights by the input, so only a window can be wrong."""
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 3, 2, 8]}},
        {"class_name": kind, "config": {"name": "y", "data_format": "channels_first", **options}},
    ]
    path = tmp_path / "model.json"
    path.write_text(json.dumps({"class_name": "Sequential", "config": {"name": "net", "layers": layers}}))
    assert errors(report_of(path)) == [FAULTS[fault]]


@pytest.mark.parametrize("function", ["maximum", "minimum", "add", "gt"])
def test_a_silent_broadcast_has_one_message(function):
    torch = need_module("torch")

    class Net(torch.nn.Module):
        def forward(self, a, b):
            return getattr(torch, function)(a, b)

    inputs, op = {"a": "f32[batch, 1]", "b": "f32[batch]"}, {"gt": "greater"}.get(function, function[:3])
    declared = report_of_text(f"framework: torch\ninputs: {inputs}\nlayers: [{{op: {op}, inputs: [a, b]}}]")
    said = [[(d.code, d.message) for d in each.diagnostics] for each in (declared, report_of(Net(), inputs))]
    assert said == [[("silent-broadcast", "[batch, 1] against [batch] broadcasts to [batch, batch]")]] * 2
