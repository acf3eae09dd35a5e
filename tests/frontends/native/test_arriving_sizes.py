"""Sizes that are read from tensors, `copies`, and the expressions that go with them."""

import pytest

import modelviz as mv
from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.ir.options.var_scope import Scope
from modelviz.graphlib.shapes.parse_size import evaluate
from support import findings, gives, report_of, report_of_text


def with_block(layers, use="- b", takes='{x: "f32[n, c]"}', more="", inputs=None, x="f32[batch, 64]"):
    text = f'framework: torch\ninputs: {{x: "{x}"}}\nblocks:\n  b: {{inputs: {takes}, layers: [{layers}]}}\n'
    return report_of_text(f"{text}{more}\nlayers:\n  {use}", inputs)


def test_the_example_of_the_interface():
    report = report_of_text("""
        framework: torch
        vars: {widths: [64, 128], experts: 8}
        inputs:
          image: f32[batch, 3, 32, 32]
        blocks:
          halve:
            inputs: {x: "f32[b, c, h, w]"}
            layers:
              - {op: conv, filters: c//2, kernel_size: 1}
        layers:
          - {op: conv, filters: "widths[1]", kernel_size: 1, label: Stem}
          - halve
          - {name: pixel, op: index, at: ":, :, 0, 0"}
          - {name: expert, op: dense, units: 2**4, copies: experts}
          - {op: stack, inputs: expert, axis: 1}
    """)
    assert (findings(report), gives(report), report.parameters) == ([], ["f32[batch, 8, 16]"], 17_088)
    assert report.nodes["halve_0/conv_0"].node.op.filters == 64
    assert report.nodes["expert/3"].node.group == "expert"


@pytest.mark.parametrize(
    ("layers", "use", "output"),
    [
        ("{op: dense, units: c//2}", "- {op: b, repeat: 3}", "f32[batch, 8]"),
        ("{op: dense, units: c*0.25}", "- b", "f32[batch, 16]"),
        ("{op: reshape, shape: [n, sqrt(c), sqrt(c)]}", "- b", "f32[batch, 8, 8]"),
        ('{op: index, at: ":, c//4:"}', "- b", "f32[batch, 48]"),
        ("{op: divide, inputs: [x, sqrt(c)]}, {op: divide, inputs: [x, n]}", "- b", "f32[batch, 64]"),
        ('{op: custom, gives: "f32[n, 3*c]"}', "- b", "f32[batch, 192]"),
        ('{op: dense, units: 2*c, expect: "f32[n, c + c]"}', "- b", "f32[batch, 128]"),
    ],
)
def test_a_new_name_is_the_size_that_arrives(layers, use, output):
    report = with_block(layers, use)
    assert (findings(report), gives(report)) == ([], [output])


def test_an_inner_block_may_bind_the_name_that_it_is_given():
    inner = (
        '  i: {vars: {more: 0, all: c + more}, inputs: {x: "f32[..., c]"}, layers: [{op: dense, units: all}]}'
    )
    report = with_block("{op: dense, units: 5}, {op: i, more: c}", more=inner)
    assert (findings(report), gives(report)) == ([], ["f32[batch, 69]"])


def test_a_name_stays_inside_its_block():
    report = with_block("i", more="  i: {layers: [{op: dense, units: c}]}")
    assert findings(report) == [("unknown-name", "b_0/i_0/dense_0")]


def test_a_name_that_stands_twice_must_agree_whichever_value_comes_first():
    use = "- {name: y, op: dense, units: 3}\n  - {op: b, inputs: [y, x]}"
    report = with_block("{op: relu, inputs: x}", use, '{x: "f32[n, c]", y: "f32[n, c]"}')
    assert findings(report) == [("expect", "y")]


def test_a_size_of_the_model_keeps_its_meaning():
    report = with_block("relu", "- {op: transpose}\n  - b", '{x: "f32[batch, c]"}')
    assert [code for code, _ in findings(report)] == ["expect"]


def test_other_inputs_are_put_in_once():
    report = with_block("{op: reshape, shape: [n, c, 1]}", inputs={"x": "f32[2*batch, 64]"})
    assert (findings(report), gives(report)) == ([], ["f32[2*batch, 64, 1]"])


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ("c//100", "units must be at least 1, got 0, where c is 64"),
        ("c/5", "units: 'c/5' is not a whole number, where c is 64"),
        ("c + cc", "units: 'cc' is neither a var nor a size of an input, where c is 64"),
    ],
)
def test_a_size_that_comes_out_wrong_is_one_error(units, message):
    (error,) = with_block(
        f"{{op: dense, units: {units}}}, {{op: dense, units: 2, in_features: 7}}"
    ).diagnostics
    assert error.message == message


def test_a_wrong_rank_is_reported_once():
    report = with_block("{op: dense, units: c}", takes='{x: "f32[n, h, w, c]"}')
    assert findings(report) == [("expect", "x")]


@pytest.mark.parametrize(
    ("text", "value"),
    [("2**4", 16), ("2**-1", 0.5), ("sqrt(49)", 7), ("w[-1]", 9), ("w[i + 1]//2", 4), ("m[1][0]", 3)],
)
def test_expressions(text, value):
    assert evaluate(text, Scope({"w": [4, 9], "i": 0, "m": [[1], [3]]}).number) == value


@pytest.mark.parametrize(
    "text",
    [
        "9**9**9",
        "2.0**9999",
        "2**n",
        "n**999",
        "(-8)**0.5",
        "0**-1",
        "sqrt(-1)",
        "sqrt(n)",
        "w[2]",
        "w[n]",
        "n[0]",
        "w",
    ],
)
def test_bad_expressions_are_refused(text):
    with pytest.raises(BadValue):
        evaluate(text, Scope({"w": [4, 9]}).number)


def test_an_item_of_a_list_may_be_text_or_a_list():
    report = report_of_text("""
        vars: {kernels: [[3, 1], [1, 3]], acts: [relu, gelu]}
        inputs: {x: "f32[1, 8, 8, 2]"}
        layers: [{op: conv, filters: 2, kernel_size: "kernels[0]", activation: "acts[1]"}]
    """)
    assert (findings(report), gives(report)) == ([], ["f32[1, 6, 8, 2]"])


COPIES = """
    inputs: {x: "f32[batch, 5, 8]"}
    blocks:
      two: {layers: [{name: mu, op: dense, units: 2}, {name: sigma, op: dense, units: 3}], outputs: [mu, sigma]}
      many: {layers: [{op: dense, units: 2, copies: 3}]}
      mine: {vars: {copies: 1}, layers: [{op: dense, units: copies}]}
    layers:
"""


@pytest.mark.parametrize(
    ("layers", "outputs", "parameters"),
    [
        ("{op: dense, units: 2, copies: 3}", ["f32[batch, 5, 2]"] * 3, 54),
        (
            "{name: e, op: two, copies: 2}, {op: concatenate, inputs: [e.sigma, e.1.mu]}",
            ["f32[batch, 5, 8]"],
            54,
        ),
        ("{name: e, op: gru, units: 1, copies: 2}, {op: stack, inputs: e.hidden}", ["f32[2, batch, 1]"], 62),
        ("{op: dense, units: 8, copies: 2, repeat: 3}, add", ["f32[batch, 5, 8]"], 432),
        ("many, concatenate", ["f32[batch, 5, 6]"], 54),
        ("{op: mine, copies: 4}", ["f32[batch, 5, 4]"], 36),
        ("{name: e, op: two}, {op: exp, inputs: e.sigma}", ["f32[batch, 5, 3]"], 27),
        (
            "{name: e, op: dense, units: 2, copies: 2},"
            "{name: f, op: dense, units: 2, copies: 2, shares: e, inputs: x}, {op: add, inputs: [e, f]}",
            ["f32[batch, 5, 2]"],
            36,
        ),
    ],
)
def test_copies(layers, outputs, parameters):
    report = report_of_text(f"{COPIES}      [{layers}]")
    assert (findings(report), gives(report), report.parameters) == ([], outputs, parameters)


@pytest.mark.parametrize(
    ("layers", "code"),
    [
        ("{op: relu, copies: 0}", "bad-option"),
        ("{name: e, op: relu, copies: 2}, {op: exp, inputs: e.2}", "unknown-reference"),
        ("{op: relu, copies: 2}, exp", "input-count"),
        ("{op: attention, heads: 3, copies: 4}, add", "not-divisible"),
        ("{op: relu, copies: 2000, repeat: 2000}", "limit"),
    ],
)
def test_faults_in_copies(layers, code):
    assert [found for found, _ in findings(report_of_text(f"{COPIES}      [{layers}]"))] == [code]


@mv.block
def widen(x, more):
    return mv.Dense(x.shape[-1] + more, expect=f"f32[batch, _, {x.shape[-1] + more}]")(x)


@pytest.mark.parametrize(
    ("build", "output"),
    [
        (lambda x: mv.Dense(x.shape[1] // 2)(x), "f32[batch, 6, 3]"),
        (lambda x: x / x.shape[-1] ** 0.5 + x.shape[0], "f32[batch, 6, 8]"),
        (lambda x: x[:, 0], "f32[batch, 8]"),
        (lambda x: x[..., : x.shape[1]], "f32[batch, 6, 6]"),
        (lambda x: mv.Reshape([*x.shape[:2], 2, -1])(x), "f32[batch, 6, 2, 4]"),
        (lambda x: widen.layer(repeat=2)(x, x.shape[1]), "f32[batch, 6, 20]"),
        (lambda x: mv.Param([x.shape[2]]) * 2 + x, "f32[batch, 6, 8]"),
        (lambda x: mv.Add()(x, mv.Constant([8])), "f32[batch, 6, 8]"),
        (lambda x: mv.Stack(1)(mv.Dense(2, copies=3)(x)), "f32[batch, 3, 6, 2]"),
        (lambda x: mv.Stack(1)(*widen.layer(copies=2)(x, 1)), "f32[batch, 2, 6, 9]"),
        (lambda x: mv.Gru(2, copies=3)(x)[0].hidden, "f32[batch, 2]"),
        (lambda x: mv.Cos()(mv.TopK(2)(x)[1]), "f32[batch, 6, 2]"),
    ],
)
def test_the_builder(build, output):
    report = report_of(mv.Model(build(mv.Input("x", "f32[batch, 6, 8]"))))
    assert (report.ok, gives(report)) == (True, [output])


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x.shape[1] != 8,
        lambda x: range(x.shape[1]),
        lambda x: [*x.shape],
        lambda x: x.shape[1:],
        lambda x: x[x],
    ],
)
def test_python_is_never_given_a_made_up_size(misuse):
    with pytest.raises(TypeError, match=r"until the model is checked|mv\.Take"):
        misuse(mv.Input("x", "f32[batch, 8]"))


def test_an_axis_that_is_not_there():
    x = mv.Input("x", "f32[batch, 8]")
    assert findings(report_of(mv.Model(mv.Dense(x.shape[2])(x)))) == [("axis", "dense_0")]
