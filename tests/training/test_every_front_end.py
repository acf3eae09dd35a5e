"""The analyses are written once, so a model file, the builder, Keras and ONNX all get them."""

import pytest

import modelviz as mv
from support import need_module, report_of_text

IMAGE = "f32[batch, 8, 4, 5]"


def codes(report):
    return [d.code for d in report.diagnostics]


def declared(template, *layers, top=""):
    listed = "".join(f"  - {layer}\n" for layer in layers)
    return report_of_text(f"framework: torch\n{top}inputs:\n  x: {template}\nlayers:\n{listed}")


@pytest.mark.parametrize(
    ("code", "template", "layers"),
    [
        ("mixes-samples", "f32[batch, 8]", ["{op: softmax, axis: 0}"]),
        ("mixes-samples", "f32[batch=4, 8]", ["{op: softmax, axis: batch}"]),
        ("mixes-samples", "f32[4, 8]", ["{op: normalize, axis: 0}"]),
        ("mixes-samples", "f32[n, batch, 8]", ["{op: attention, heads: 2}"]),
        ("mixes-samples", "f32[n, batch, 8]", ["positional_encoding"]),
        (
            "mixes-samples",
            "f32[batch, n, 8]",
            ["{op: rearrange, pattern: b n d -> n b d}", "{op: lstm, units: 4}"],
        ),
        ("scrambled-axes", IMAGE, ["{op: reshape, shape: [batch, 20, 8]}"]),
        ("scrambled-axes", "f32[batch, n, 8]", ["{op: reshape, shape: [batch, 2, n, 4]}"]),
        ("batch-changed", IMAGE, ["{op: reshape, shape: [-1, 40]}", "{op: dense, units: 2}"]),
        ("batch-changed", "f32[batch, n, 8]", ["{op: index, at: '0'}"]),
        ("no-gradient", "f32[batch, 8]", ["{op: dense, units: 1, activation: softmax}"]),
        ("channel-order", "f32[batch, 224, 224, 3]", ["{op: conv, filters: 8}"]),
        ("check-skipped", "f32[n, 8]", ["{op: softmax, axis: 0}"]),
        (None, "f32[batch, 8]", ["{op: softmax, axis: 0, allow: [mixes-samples]}"]),
        (None, "f32[batch, 64, 32, 3]", ["{op: conv, filters: 8, in_channels: 64}"]),
        (None, "f32[batch, 3, 32, 3]", ["{op: conv, filters: 8}"]),
        (None, "f32[batch, n, 8]", ["{op: reshape, shape: [batch, n, 2, 4]}"]),
    ],
)
def test_a_model_file(code, template, layers):
    assert codes(declared(template, *layers)) == [code] * bool(code)


def test_a_fault_in_a_repeated_block_is_one_warning_with_its_path():
    block = "blocks:\n  body:\n    layers: [{op: dense, units: 8}, {name: soft, op: softmax, axis: 0}]\n"
    report = declared(
        "f32[batch, 8]", "{name: all, op: body, repeat: 40}", "{name: end, op: relu}", top=block
    )
    (found,) = report.diagnostics
    assert (found.code, found.path[0], found.path[-1]) == ("mixes-samples", "all/0/soft", "end")


@pytest.mark.parametrize(("triangle", "expected"), [("triu", ["leaks-future"]), ("tril", [])])
def test_a_declared_mask(triangle, expected):
    ones = "{op: constant, shape: [1, n, n], dtype: bool, value: 1}"
    attend = "{op: attention, heads: 2, inputs: {query: x, mask: mask}}"
    assert codes(declared("f32[batch, n, 8]", ones, f"{{name: mask, op: {triangle}}}", attend)) == expected


def test_a_float_mask_gets_a_gradient():
    bias = "{name: bias, op: param, shape: [1, 2, 6, 6]}"
    assert (
        codes(declared("f32[batch, 6, 8]", bias, "{op: attention, heads: 2, inputs: {query: x, mask: bias}}"))
        == []
    )


@pytest.mark.parametrize(
    ("extra", "expected"), [("", ["unused"]), (", trainable: false", []), (", shares: a", [])]
)
def test_a_dead_branch_counts_only_with_weights_of_its_own(extra, expected):
    layers = (
        "{name: a, op: dense, units: 8}",
        f"{{name: b, op: dense, units: 8{extra}}}",
        "{op: relu, inputs: a}",
    )
    report = declared("f32[batch, 8]", *layers)
    assert [(d.code, d.node) for d in report.diagnostics] == [(code, "b") for code in expected]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("{op: attention, heads: 2}", ["implicit-inputs"]),
        ("{op: attention, heads: 2, allow: [implicit-inputs]}", []),
        ("{op: attention, heads: 2, inputs: [x, y]}", []),
        ("add", []),
    ],
)
def test_a_first_layer_that_takes_every_input(layer, expected):
    assert codes(declared("f32[batch, n, 8]\n  y: f32[batch, n, 8]", layer)) == expected


def test_the_builder_and_its_comments():
    x = mv.Input("x", "f32[batch, 8]")
    assert codes(mv.check(mv.Model(mv.Softmax(0)(x)))) == ["mixes-samples"]
    assert codes(mv.check(mv.Model(mv.Softmax(0)(x)))) == []  # modelviz: allow[mixes-samples]


@pytest.mark.slow
def test_keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = need_module("keras")
    layers = keras.layers
    for expected, shape, stack in [
        (["no-gradient"], (8,), [layers.Dense(1, activation="softmax")]),
        (["mixes-samples"], (8,), [layers.Dense(4), layers.Softmax(axis=0)]),
        (["scrambled-axes"], (4, 5, 3), [layers.Conv2D(8, 1), layers.Reshape((8, 20)), layers.LSTM(4)]),
        ([], (4, 5, 3), [layers.Conv2D(8, 1), layers.Reshape((20, 8)), layers.LSTM(4), layers.Softmax()]),
    ]:
        assert codes(mv.check(keras.Sequential([keras.Input(shape), *stack]))) == expected


@pytest.mark.parametrize(
    ("expected", "body"),
    [
        (["mixes-samples"], "y = Softmax <axis = 0> (x)"),
        (["scrambled-axes"], "to = Constant <value_ints = [0, 20, 8]> ()\n y = Reshape(x, to)"),
        ([], "to = Constant <value_ints = [0, 8, 20]> ()\n r = Reshape(x, to)\n y = Softmax(r)"),
    ],
)
def test_onnx(expected, body):
    need_module("onnx")
    from onnx import parser

    text = f'<ir_version: 9, opset_import: ["" : 19]> net (float[batch, 8, 4, 5] x) => (y) {{ {body} }}'
    assert codes(mv.check(parser.parse_model(text))) == expected


SEQUENCE = "f32[batch, n, 8]"
WIDE = "{name: h, op: dense, units: 32}"


@pytest.mark.parametrize(
    ("expected", "template", "layers"),
    [
        (["mixes-samples"], "f32[batch, 8]", ["{op: cumulative_sum, axis: 0}"]),
        (["mixes-samples"], "f32[batch, 8]", ["{op: reverse, axes: [0]}"]),
        (
            ["mixes-samples"],
            SEQUENCE,
            ["{name: m, op: mean, axes: [0], keep_axes: true}", "{op: divide, inputs: [x, m]}"],
        ),
        ([], SEQUENCE, ["{name: m, op: mean, axes: [1], keep_axes: true}", "{op: divide, inputs: [x, m]}"]),
        ([], SEQUENCE, ["{op: mean, axes: [0]}"]),
        (["no-activation"], SEQUENCE, [WIDE, "{op: dense, units: 8}"]),
        ([], SEQUENCE, [WIDE, "relu", "{op: dense, units: 8}"]),
        (["not-finite"], SEQUENCE, [WIDE, "sigmoid", "log"]),
        (["not-finite"], "f16[batch, 8]", ["{op: normalize, epsilon: 1e-12}"]),
        (["large-epsilon"], "f32[batch, 8]", ["{op: batch_norm, epsilon: 0.8}"]),
        (["loss-input"], SEQUENCE, [WIDE, "relu", "sigmoid"]),
    ],
)
def test_a_model_file_is_judged_by_what_its_ops_do(expected, template, layers):
    assert codes(declared(template, *layers)) == expected


@pytest.mark.parametrize(
    ("leaks", "layer"),
    [
        (True, "{op: attention, heads: 2}"),
        (False, "{op: attention, heads: 2, causal: true}"),
        (True, "{op: conv, filters: 8, kernel_size: 3, padding: same, channels: last}"),
        (False, "{op: conv, filters: 8, kernel_size: 3, padding: [[2, 0]], channels: last}"),
        (True, "{op: softmax, axis: 1}"),
        (False, "layer_norm"),
        (True, "{op: cumulative_sum, axis: 1, reverse: true}"),
        (False, "{op: gru, units: 4}"),
    ],
)
def test_a_model_file_may_demand_causality(leaks, layer):
    found = declared("f32[batch, n=12, 8]", f"{layer}", top="causal: n\n").diagnostics
    assert [d.code for d in found] == ["leaks-future"] * leaks


def test_a_run_of_linear_layers_is_one_warning():
    layers = ", ".join(f"{{op: dense, units: {units}}}" for units in (64, 48, 40, 8))
    (found,) = report_of_text(f"inputs: {{x: 'f32[batch, 8]'}}\nlayers: [{layers}]").diagnostics
    assert (found.code, found.node, found.path[-1]) == ("no-activation", "dense_1", "dense_3")
    assert found.message.endswith("the same holds for each layer up to dense_3")
