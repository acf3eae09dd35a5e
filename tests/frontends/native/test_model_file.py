"""What the model file can say: vars, blocks, repeats, sharing, expectations and the structural ops."""

import pytest

from modelviz import ModelvizError
from support import findings, gives, report_of_text


def model(layers, inputs='x: "f32[batch, 8]"', more="", **overrides):
    return report_of_text(f"inputs: {{{inputs}}}\nlayers: [{layers}]\n{more}", **overrides)


RESIDUAL = (
    "blocks: {res: {vars: {n: 8}, layers: [{name: d, op: dense, units: n}, {op: add, inputs: [x, d]}]}}"
)


@pytest.mark.parametrize(
    ("layers", "more", "outputs", "parameters"),
    [
        ("{op: dense, units: 2*w + 1}", "vars: {w: half * 2, half: 2}", ["f32[batch, 9]"], 81),
        ("{op: dense, units: w/2, activation: act}", "vars: {w: 8, act: gelu}", ["f32[batch, 4]"], 36),
        ("{op: act}", "vars: {act: gelu}", ["f32[batch, 8]"], 0),
        ("{op: reshape, shape: s}", "vars: {s: [batch, 2, -1]}", ["f32[batch, 2, 4]"], 0),
        ("{op: linear, out_features: 3, bias: false, kernel_initializer: zeros}", "", ["f32[batch, 3]"], 24),
        ("{op: dense, units: 8, repeat: 3}", "", ["f32[batch, 8]"], 216),
        ("{op: dense, units: 4, repeat: 3}", "", ["f32[batch, 4]"], 76),
        ("{op: dense, units: 4, repeat: 0}", "", ["f32[batch, 8]"], 0),
        ("{op: res, repeat: 5}", RESIDUAL, ["f32[batch, 8]"], 360),
        ("{name: a, op: res}, {op: res, shares: a}", RESIDUAL, ["f32[batch, 8]"], 72),
        ("{op: res, shares: b}, {name: b, op: res}", RESIDUAL, ["f32[batch, 8]"], 72),
        ("{name: a, op: res, repeat: 2}, {op: res, repeat: 2, shares: a}", RESIDUAL, ["f32[batch, 8]"], 144),
        ("{name: a, op: res}, {op: res, repeat: 9, shares: a}", RESIDUAL, ["f32[batch, 8]"], 72),
        ("{name: a, op: res}, {op: dense, units: 8, shares: a/d}", RESIDUAL, ["f32[batch, 8]"], 72),
        ("{op: res, trainable: false}, res", RESIDUAL, ["f32[batch, 8]"], 72),
        ("{op: res, param_dtype: f64}", RESIDUAL, ["f64[batch, 8]"], 72),
        ("{name: s, op: split, splits: [3, 5]}", "outputs: [s.1, s]", ["f32[batch, 5]", "f32[batch, 3]"], 0),
        ("{op: top_k, k: 2}, {name: top_k_0.values, op: sum}", "outputs: top_k_0.values", ["f32[]"], 0),
        ("{op: as_type, dtype: u8}, {op: add, inputs: [as_type_0, 1]}", "", ["i32[batch, 8]"], 0),
        (
            "{op: as_type, dtype: u8}, {op: add, inputs: [as_type_0, 1]}",
            "framework: torch",
            ["u8[batch, 8]"],
            0,
        ),
        ('{name: "1", op: sum}, {op: add, inputs: [1, "1"]}', "", ["f32[]"], 0),
        ("{op: multiply, inputs: [x, scale]}", "vars: {scale: 0.5}", ["f32[batch, 8]"], 0),
        ('{op: relu, expect: "[..., 8]"}, {op: relu, expect: "f32[_, 8, ...]"}', "", ["f32[batch, 8]"], 0),
        (
            '{op: custom, takes: "f32[..., d]", gives: "i8[..., 2*d]", parameters: d*d}',
            "",
            ["i8[batch, 16]"],
            64,
        ),
        ("{name: p, op: any}, {op: cond, inputs: [p, x, 0.0]}", "", ["f32[batch, 8]"], 0),
        ("{name: c, op: container, inputs: [x, 1]}", "outputs: [c.1]", ["i32[]"], 0),
        ("{op: rearrange, pattern: b (h d) -> h b 1 d, sizes: {h: 2}}", "", ["f32[2, batch, 1, 4]"], 0),
        ("{op: rearrange, pattern: ... d -> d (...)}", "", ["f32[8, batch]"], 0),
        (
            "{op: new_axis, axis: 1}, {op: bidirectional, layer: {op: lstm, units: 4}}",
            "",
            ["f32[batch, 1, 8]"],
            208,
        ),
        (
            "{op: new_axis, axis: 1}, {name: b, op: bidirectional, layer: {op: lstm, units: 4}}",
            "framework: torch\noutputs: b.hidden",
            ["f32[batch, 8]"],
            448,
        ),
        (
            "{op: new_axis, axis: 1}, {op: bidirectional, layer: res, merge: add}",
            RESIDUAL,
            ["f32[batch, 1, 8]"],
            72,
        ),
    ],
)
def test_a_valid_model(layers, more, outputs, parameters):
    report = model(layers, more=more)
    assert (findings(report), report.unchecked, gives(report), report.parameters) == (
        [],
        [],
        outputs,
        parameters,
    )


def test_ids_name_the_block_and_the_copy():
    report = model("{name: body, op: res, repeat: 2}, res, {op: relu, repeat: 1}", more=RESIDUAL)
    ids = ["x", "body/0/d", "body/0/add_0", "body/1/d", "body/1/add_0", "res_0/d", "res_0/add_0", "relu_0/0"]
    assert list(report.nodes) == ids


def test_a_further_input_goes_to_every_copy():
    layer = "{name: a, op: attention, heads: 2, repeat: 3, inputs: {query: x, mask: m}}"
    report = model(layer, 'x: "f32[b, n, 8]", m: "bool[b, n]"')
    assert findings(report) == []
    assert [[edge.source for edge in report.nodes[f"a/{copy}"].edges] for copy in (0, 2)] == [
        ["x", "m"],
        ["a/1", "m"],
    ]


def test_a_fault_in_a_repeat_is_reported_once():
    assert findings(model("{op: res, n: 7, repeat: 50}", more=RESIDUAL)) == [("broadcast", "res_0/0/add_0")]


def test_the_origin_after_a_repeat_is_its_last_copy():
    (error,) = model(
        "{name: r, op: dense, units: 5, repeat: 9}, {op: dense, in_features: 6, units: 1}"
    ).diagnostics
    assert error.origin == "r/8"


def test_a_tied_head_keeps_its_own_bias():
    layers = "{name: e, op: embedding, vocab_size: 10, embedding_size: 4}, {op: dense, units: 10, shares: e}"
    assert model(layers, 'x: "i32[batch]"').parameters == 50


def test_or_else_keeps_what_both_agree_on():
    inputs = 'a: {shape: [4, 8], optional: true}, b: "f32[4, 9]"'
    assert gives(model("{op: relu, inputs: a}, {op: or_else, inputs: [relu_0, b]}", inputs)) == ["f32[4, ?]"]
    assert gives(model("{op: or_else, inputs: [b, a]}", inputs)) == ["f32[4, 9]"]


def test_a_new_template_fixes_its_names_everywhere():
    layers = '{op: add}, {op: reshape, shape: [batch, seq, 1], expect: "f32[batch, seq, 1]"}'
    report = report_of_text(
        f'inputs: {{x: "f32[batch, seq]", m: "f32[batch, seq]"}}\nlayers: [{layers}]',
        inputs={"x": "f32[2, 16]"},
    )
    assert (findings(report), gives(report)) == ([], ["f32[2, 16, 1]"])


def test_an_override_that_names_nothing_is_refused():
    with pytest.raises(ModelvizError, match="has no var 'widht'; did you mean 'width'"):
        model("relu", more="vars: {width: 1}", vars={"widht": "2"})


@pytest.mark.parametrize(
    ("layers", "inputs", "codes"),
    [
        ("{op: dense, units: 1}, {op: subtract, inputs: [dense_0, y]}", 'y: "f32[n]"', ["silent-broadcast"]),
        (
            "{op: dense, units: 1}, {op: mean_squared_error, inputs: [dense_0, y]}",
            'y: "f32[n]"',
            ["silent-broadcast"],
        ),
        (
            "{op: dense, units: 1}, {op: subtract, inputs: [dense_0, y], allow: silent-broadcast}",
            'y: "f32[n]"',
            [],
        ),
        ("{op: new_axis, axis: 1, inputs: y}, {op: less, inputs: [new_axis_0, y]}", 'y: "f32[n]"', []),
        ("{op: dense, units: 1}, {op: multiply, inputs: [dense_0, y]}", 'y: "f32[7]"', []),
        ("bias, round", "", ["no-gradient"]),
        ("bias, round, stop_grad", "", []),
        ("bias, stop_grad, round", "", []),
        ("bias, round, {op: custom_grad, inputs: [round_0, bias_0]}", "", []),
        ("bias, round, {op: add, inputs: [round_0, bias_0]}", "", []),
        ("{op: bias, trainable: false}, round", "", []),
        ("round, bias", "", []),
        ("bias, round, floor, bias", "", ["no-gradient"]),
        ("squeeze", "", ["squeeze-all"]),
        ("{op: split, splits: 2, axis: 0}", "", ["size-condition"]),
        ("{op: add, inputs: [x, y]}", 'y: "f32[m, 8]"', ["broadcast"]),
        ("{op: add, inputs: [x, y]}", 'y: "f32[?, 8]"', []),
        ("{op: top_k, k: 500, axis: 0}", "", []),
    ],
)
def test_warnings_are_narrow(layers, inputs, codes):
    report = model(f"{{op: linear, inputs: x}}, {layers}", f'x: "f32[n, 8]", {inputs}')
    assert [code for code, _ in findings(report)] == codes


@pytest.mark.parametrize(
    ("inputs", "layers", "help"),
    [
        (
            'x: "f32[1, 32, 32, 3]"',
            "{op: conv, in_channels: 3, filters: 8}",
            "x looks channels-last, but this model takes channels first: declare x as f32[1, 3, 32, 32]",
        ),
        (
            'x: "f32[b, 4, 5, 5]"',
            "flatten, {op: dense, in_features: 64, units: 2}",
            "set in_features: 100 on dense_0",
        ),
        (
            'x: "f32[b, 4, 5, 5]"',
            "relu, {op: dense, in_features: 100, units: 2}",
            "put {op: flatten} between relu_0 and dense_0",
        ),
        (
            'q: "f32[b, n, 64]", k: "f32[b, m, 64]"',
            "matmul",
            "put {op: transpose, axes: [0, 2, 1]} between k and matmul_0",
        ),
        ('x: "f32[b, n, 100]"', "{op: attention, heads: 8}", "set heads: 10 on attention_0"),
        (
            'x: "f32[b, 4, 8, 8]"',
            "{op: conv, filters: 4, kernel_size: 3}, {op: add, inputs: [x, conv_0]}",
            "set padding: 1 on conv_0",
        ),
        (
            'x: "f32[b, 4, 9, 9]"',
            "{op: max_pool, kernel_size: 2}, {name: up, op: conv_transpose, filters: 4, kernel_size: 2, strides: 2},"
            "{op: add, inputs: [x, up]}",
            "the skip is off by one: set output_padding: 1 on up",
        ),
        (
            'x: "f32[b, 4]"',
            "{op: dense, units: 4}, {op: embedding, vocab_size: 9, embedding_size: 2}",
            "put {op: as_type, dtype: i64} between dense_0 and embedding_0",
        ),
    ],
)
def test_help_names_the_usual_cause(inputs, layers, help):
    (error,) = model(layers, inputs, "framework: torch").diagnostics
    assert error.help == help


def test_help_is_not_offered_if_it_would_break_another_layer():
    layers = "{op: embedding, vocab_size: 9, embedding_size: 2}, {op: dense, units: 2, inputs: x}"
    (error,) = model(layers, more="framework: torch").diagnostics
    assert error.help == "put {op: as_type, dtype: i64} between x and embedding_0"
