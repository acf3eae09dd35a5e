"""The forms that Keras 2 writes. Each follows a file that TensorFlow 2.15 saved."""

import pytest

from frontends.keras.configs import errors, gives, old, report_on


def model(layers, outputs, name="old", nodes=()):
    inputs = [[each["name"], 0, 0] for each in layers if each["class_name"] == "InputLayer"]
    return old("Functional", name, *nodes, layers=layers, input_layers=inputs, output_layers=outputs)


def source(name, *shape):
    return old("InputLayer", name, batch_input_shape={"class_name": "__tuple__", "items": [None, *shape]})


def seq2seq():
    inner = model(
        [source("in", None, 6), old("Dense", "d", [["in", 0, 0, {}]], units=8)],
        [["d", 0, 0]],
        "inner",
        [[["a", 0, 0, {}]], [["b", 0, 0, {}]]],
    )
    states = [["encode", 0, 1, {}], ["encode", 0, 2, {}]]
    layers = [
        source("a", 5, 6),
        source("b", 9, 6),
        inner,
        old("LSTM", "encode", [["inner", 1, 0, {}]], units=4, return_state=True),
        old("LSTM", "decode", [["inner", 2, 0, {}], *states], units=4, return_sequences=True),
        old(
            "MultiHeadAttention", "y", [["decode", 0, 0, {"value": ["inner", 1, 0]}]], num_heads=2, key_dim=3
        ),
    ]
    return model(layers, [["y", 0, 0], ["inner", 1, 0]])


def test_nested_calls_count_from_one_and_states_come_in_the_list():
    report = report_on(seq2seq())
    assert (errors(report), gives(report)) == ([], ["f32[batch, 9, 4]", "f32[batch, 5, 8]"])
    assert report.parameters == 56 + 2 * 208 + (30 + 54 + 54 + 28)


EVERY = {"start": None, "stop": None, "step": None}
CALLS = [
    (
        "__operators__.getitem",
        {"slice_spec": {"class_name": "__tuple__", "items": [EVERY, 0]}},
        "f32[batch, 6]",
    ),
    ("math.truediv", {"y": 2.0, "name": None}, "f32[batch, 4, 6]"),
    ("math.greater", {"y": ["x", 0, 0]}, "bool[batch, 4, 6]"),
    ("math.reduce_mean", {"axis": 1, "keepdims": True}, "f32[batch, 1, 6]"),
    ("math.argmax", {"axis": -1}, "i64[batch, 4]"),
    ("linalg.matmul", {"b": ["x", 0, 0], "transpose_b": True}, "f32[batch, 4, 4]"),
    ("compat.v1.transpose", {"perm": [0, 2, 1]}, "f32[batch, 6, 4]"),
    ("reshape", {"shape": [-1, 12]}, "f32[2*batch, 12]"),
    ("split", {"num_or_size_splits": [-1, 2], "axis": 2}, "f32[batch, 4, 4]"),
    ("cast", {"dtype": "int32"}, "i32[batch, 4, 6]"),
    ("nn.bias_add", {"bias": [1.0] * 6, "data_format": "NHWC"}, "f32[batch, 4, 6]"),
    ("compat.v1.shape", {}, "i32[3]"),
]


def with_call(function, keywords):
    return model(
        [source("x", 4, 6), old("TFOpLambda", "y", ["x", 0, 0, keywords], function=function)], [["y", 0, 0]]
    )


@pytest.mark.parametrize(("function", "keywords", "want"), CALLS)
def test_a_tensorflow_call(function, keywords, want):
    report = report_on(with_call(function, keywords))
    found = [d for d in report.diagnostics if d.code != "batch-changed"]  # one case reshapes the batch
    assert (found, report.unchecked, gives(report)) == ([], [], [want])


def test_a_call_without_a_rule_is_unchecked():
    report = report_on(with_call("signal.dct", {}))
    assert (report.diagnostics, report.unchecked, gives(report)) == ([], ["y"], ["?[...]"])


def test_a_sequential_as_a_bare_list_with_no_input_layer():
    layers = [old("Dense", "a", units=3, batch_input_shape=[None, 5]), old("Dense", "b", units=2)]
    report = report_on({"class_name": "Sequential", "config": layers})
    assert (list(report.nodes), gives(report), report.parameters) == (
        ["a_input", "a", "b"],
        ["f32[batch, 2]"],
        26,
    )


def test_a_custom_layer_may_have_a_built_in_name():
    report = report_on(model([source("x", 4, 6), old("Attention", "y", [["x", 0, 0, {}]])], [["y", 0, 0]]))
    assert (report.diagnostics, report.unchecked) == ([], ["y"])
