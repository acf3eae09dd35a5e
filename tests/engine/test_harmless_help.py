"""Help must do no harm."""

import pytest

import modelviz as mv
from support import findings, report_of_text


def helps(inputs, layers, framework="torch"):
    report = report_of_text(f"framework: {framework}\ninputs: {{{inputs}}}\nlayers: [{layers}]")
    return [found.help for found in report.diagnostics if found.severity == "error"]


def test_a_class_token_is_broadcast():
    layers = "{name: cls, op: param, shape: [1, 1, 768]}, {op: concatenate, axis: 1, inputs: [cls, x]}"
    assert helps('x: "f32[batch, 49, 768]"', layers) == [
        "broadcast cls over the batch: put {op: broadcast, shape: [batch, 1, 768]} between cls and concatenate_0"
    ]


@pytest.mark.parametrize(
    "layers", ["{name: p, op: constant, shape: [2, 7, 4]}, {op: add, inputs: [x, p]}", "{op: reshape, shape: [2, 28]}"]
)  # fmt: skip
def test_a_named_size_is_never_pinned(layers):
    assert not any("declare" in help for help in helps('x: "f32[batch, n, 4]"', layers))


BRANCHES = """{name: a, op: conv, filters: 4}, {name: b, op: conv, filters: 6, inputs: x},
  {name: c, op: max_pool, kernel_size: 3, padding: 1, inputs: x}, {op: concatenate, inputs: [a, b, c]}"""


def test_help_is_found_with_a_second_fault_on_the_same_layer():
    assert helps('x: "f32[batch, 3, 28, 28]"', BRANCHES) == ["set axis: 1 on concatenate_0"]


def test_help_is_found_with_a_second_fault_that_the_first_hides():
    layers = BRANCHES.replace("padding: 1", "padding: 1, strides: 1") + ", {op: max_pool, kernel_size: 40}"
    assert helps('x: "f32[batch, 3, 28, 28]"', layers)[0] == "set axis: 1 on concatenate_0"


def test_half_a_cure_is_not_offered():
    (help,) = helps('x: "f32[b, 4, 28, 28]", y: "f32[b, 4, 9, 11]"', "concatenate")
    assert "axis" not in help


@pytest.mark.parametrize(
    "name", ["cosine", "softmin", "crelu", "rrelu", "max_unpool", "l2_loss", "moe", "sinc", "exp2", "conv_gru", "geglu"]
)  # fmt: skip
def test_a_near_spelling_with_another_meaning_is_not_offered(name):
    assert "did you mean" not in helps('x: "f32[2, 2]"', name)[0]
    with pytest.raises(AttributeError) as caught:
        getattr(mv, name.title().replace("_", ""))
    assert "did you mean" not in str(caught.value) and caught.value.name in (
        None,
        name.title().replace("_", ""),
    )


@pytest.mark.parametrize(
    ("typed", "op"), [("atention", "attention"), ("dropuot", "dropout"), ("cnov", "conv"), ("Layernrom", "layer_norm")]
)  # fmt: skip
def test_a_slip_is_still_mended(typed, op):
    assert helps('x: "f32[2, 2]"', typed) == [f"did you mean '{op}'?"]


@pytest.mark.parametrize(
    ("inputs", "layers", "help"),
    [
        ('q: "f32[b, 5, 8]", k: "f32[b, 7, 8]"', "dot", "contract_axes2: [-1], batch_axes1: [0]"),
        ('q: "f32[b, 8]", k: "f32[b, 8]"', "dot", "contract_axes2: [-1], batch_axes1: [0]"),
        ('q: "f32[b, 5, 8]", k: "f32[b, 8, 7]"', '{op: dot, expect: "f32[b, 5, 7]"}', "batch_axes1: [0]"),
        ('q: "f32[3, 5]", k: "f32[4, 7]"', "dot", ""),
        (
            'x: "f32[b, 4, 8, 8]"',
            "{op: conv_transpose, filters: 4, kernel_size: 3, strides: 2, padding: same}",
            "set padding: 1 and output_padding: 1",
        ),
        (
            'x: "f32[b, 4, 8, 8]", skip: "f32[b, 4, 16, 16]"',
            "{name: up, op: conv_transpose, filters: 4, kernel_size: 3, strides: 2, inputs: x},"
            "{op: add, inputs: [up, skip]}",
            "to enlarge by exactly 2, set padding: 1 and output_padding: 1 on up",
        ),
        (
            'x: "f32[b, 4, h, w]"',
            '{op: conv_transpose, filters: 4, kernel_size: 4, strides: 2, expect: "f32[b, 4, 2*h, 2*w]"}',
            "set padding: 1 on",
        ),
    ],
)
def test_dot_and_conv_transpose(inputs, layers, help):
    (found,) = helps(inputs, layers)
    assert found and help in found


@pytest.mark.parametrize(
    ("build", "help"),
    [
        (
            lambda x: mv.Concatenate(1)(mv.Param([1, 1, 8]), x),
            'put mv.Broadcast(shape=["batch", 1, 8]) between',
        ),
        (lambda x: mv.Attention(3)(x), "set heads=2 on attention_0"),
        (lambda x: mv.Squeeze()(x[..., :1]), "set axes=[-1]"),
        (lambda x: mv.Matmul()(x), "as in layer(a, b)"),
        (lambda x: mv.Conv(2)(mv.Input("image", "f32[1, 64, 64, 3]")), 'give mv.Model channels="last"'),
        (lambda x: mv.Softmax(0)(mv.Dense(3)(x)), "axis=-1"),
        (lambda x: mv.Dense("wide")(x), "use a Python variable"),
        (
            lambda x: mv.Gather()(x, mv.Input("i", "i64[2, 1]")),
            'use mv.TakeAlongAxis; or, if coordinates are meant, add allow=["other-meaning"]',
        ),
    ],
)
def test_a_python_model_gets_python(build, help):
    report = mv.check(mv.Model(build(mv.Input("x", "f32[batch, 6, 8]")), framework="torch"))
    assert help in report.diagnostics[0].help


@pytest.mark.parametrize(("framework", "codes"), [("torch", [("other-meaning", "gather_0")]), ("nx", [])])
def test_gather_warns_under_torch(framework, codes):
    text = f'framework: {framework}\ninputs: {{p: "f32[b, 10]", y: "i64[b, 1]"}}\nlayers: [{{op: gather, dim: 1}}]'
    assert findings(report_of_text(text)) == codes


@pytest.mark.parametrize(("errors", "proved"), [(1, 1), (101, 0)])
def test_a_model_too_large_for_trials_gets_one_only_if_it_has_few_errors(monkeypatch, errors, proved):
    monkeypatch.setattr("modelviz.graphlib.analysis.fixes.prove._NODES_INFERRED", 1)
    layers = ", ".join(["{op: dense, in_features: 5, units: 4}"] * errors)
    report = report_of_text(f"framework: torch\ninputs: {{x: 'f32[2, 3]'}}\nlayers: [{layers}]")
    assert (len(report.diagnostics), len(report.fixes)) == (errors, proved)
