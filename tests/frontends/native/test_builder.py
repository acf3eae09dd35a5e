"""The Python builder and the public API."""

import inspect
import subprocess
import sys

import numpy
import pytest

import modelviz as mv
from modelviz.graphlib.ir.registry import OPS
from support import cli, need_module


def here():
    return inspect.currentframe().f_back.f_lineno


def test_the_public_surface():
    ops = {cls.__name__ for cls in OPS.values()}
    assert set(mv.__all__) - ops == {
        *(
            "Diagnostic",
            "Diagram",
            "Input",
            "Model",
            "ModelvizError",
            "Report",
            "Sequential",
            "Template",
            "Value",
        ),
        *("block", "check", "draw", "load", "summary"),
    }
    assert ops == {"".join(word.capitalize() for word in kind.split("_")) for kind in OPS} <= set(mv.__all__)


def test_a_report_has_outputs_diagnostics_and_a_graph():
    sequence = mv.Input("sequence", "u32[batch, 8]")
    scores = mv.Sigmoid()(mv.Embedding(vocab_size=65, embedding_size=65)(sequence))
    best = mv.TopK(k=1, name="best")(scores)
    model = mv.Model(mv.Squeeze(axes=[-1])(best.indices), name="next-token")
    assert mv.check(model).outputs["squeeze_0"].shape == ("batch", 8)
    report = mv.check(model, inputs={"sequence": numpy.zeros((4, 8), "float32")})
    assert (report.ok, report.outputs) == (False, {"squeeze_0": "i32[4, 8]"})
    assert [found.code for found in report.diagnostics] == ["index-dtype", "no-gradient"]
    assert list(report.graph.successors("best")) == ["squeeze_0"]


def test_a_fault_never_raises_and_remembers_its_line():
    x = mv.Input("x", "f32[4, 8]")
    bad, first = mv.Dense(0)(x), here()
    total, second = mv.Dense(3)(bad) + x, here()
    found = mv.check(mv.Model(total)).diagnostics
    assert [(d.code, d.file, d.line) for d in found] == [
        ("bad-option", __file__, first),
        ("broadcast", __file__, second),
    ]


def test_operators():
    x = mv.Input("x", "f16[4, 8]")
    report = mv.check(
        mv.Model({"y": (1 - x * 2 / x + x) @ mv.Transpose()(x)}, framework="torch", param_dtype="f16")
    )
    assert (report.diagnostics, report.outputs) == ([], {"y": "f16[4, 4]"})


def test_calling_one_instance_twice_shares_its_parameters():
    @mv.block
    def tower(x):
        return mv.Dense(4)(x)

    a, b = mv.Input("a", [2, 8]), mv.Input("b", [2, 8])
    for shared in mv.Dense(4, name="d"), mv.Sequential(mv.Dense(4), mv.Relu()), tower.layer(name="t"):
        report = mv.check(mv.Model([shared(a), shared(b)]))
        assert (report.diagnostics, report.parameters) == ([], 36)
    assert mv.check(mv.Model([tower(a), tower(b)])).parameters == 72


def test_a_block_can_use_outer_values_and_layers_and_give_several_outputs():
    x, mask, norm = mv.Input("x", "f32[b, n, 8]"), mv.Input("mask", "bool[b, n]"), mv.LayerNorm()

    @mv.block(opaque=True)
    def attend(h):
        attended = mv.Attention(2)(query=norm(h), mask=mask)
        return {"all": attended, "pooled": mv.Mean([1])(attended)}

    stack = attend.layer(name="stack", repeat=3)(norm(x))
    everything, pooled = stack
    report = mv.check(mv.Model([everything, pooled, stack.pooled]))
    assert (report.diagnostics, report.parameters) == ([], 16 + 3 * 288)
    assert list(report.outputs.values()) == ["f32[b, n, 8]", "f32[b, 8]"]
    assert ("mask", "stack/2/attention_0") in report.graph.edges


def test_a_sequential_that_starts_with_an_input_is_a_model():
    report = mv.check(
        mv.Sequential([mv.Input("x", "f32[b, t, 3]"), mv.Bidirectional(mv.Lstm(4)), mv.Dense(1)])
    )
    assert list(report.outputs.values()) == ["f32[b, t, 1]"]


def test_a_model_deeper_than_the_call_stack():
    value = mv.Input("x", [1])
    for _ in range(5000):
        value = mv.Relu()(value)
    assert len(mv.check(mv.Model(value)).graph) == 5001


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mv.Dense(unit=3)", "did you mean 'units'?"),
        ("mv.Dense(out_features=3)", "did you mean 'units'?"),
        ("mv.Dens(3)", "did you mean 'Dense'?"),
        ("1 / 0", "ZeroDivisionError"),
        ("mv.Dense(3)(", "SyntaxError"),
        ("mv.Dense(3)('x')", "values from mv.Input"),
    ],
)
def test_an_exception_in_a_python_model_gets_its_line(tmp_path, line, words):
    (tmp_path / "net.py").write_text(f"import modelviz as mv\nprint('noise')\n{line}\n")
    result = cli("check", tmp_path / "net.py")
    assert result.exit_code == 1
    assert "net.py:3:" in result.stdout
    assert words in result.stdout
    assert "noise" not in result.stdout


def test_mypy_rejects_a_misspelt_option_and_nothing_else(tmp_path):
    need_module("mypy")
    lines = [
        "import modelviz as mv",
        "x = mv.Input('x', 'f32[batch, 8, 3]')",
        "best = mv.TopK(k=1, name='best')(mv.Conv(4, 3, padding='same', repeat=2)(x) * 2)",
        "ok: bool = mv.check(mv.Model(mv.Reshape(['batch', -1])(best.indices))).ok",
        "mv.Dense(8, use_bais=False)",
        "mv.Conv(8, channels='frist')",
        "mv.Embedding(65)",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert {line.split(":")[1] for line in output.splitlines() if ": error:" in line} == {"5", "6", "7"}, (
        output
    )


@pytest.mark.parametrize(
    ("layer", "template", "words"),
    [
        (mv.Squeeze(), "f32[batch, 1, 4]", "set axes=[-2]"),
        (mv.Matmul(), "f32[2, 4]", "as in layer(a, b)"),
        (mv.Bitcast("f16"), "f32[2]", "use mv.AsType"),
        (mv.Dense("width"), "f32[2, 4]", "use a Python variable"),
        (mv.Reshape(["batch", 4, -1]), "f32[batch, n]", 'add allow=["size-condition"] to this layer'),
        (mv.Pad([[-3, -3], [0, 0]]), "f32[2, 5, 5, 3]", "use less padding"),
    ],
)
def test_help_is_in_the_builders_words(layer, template, words):
    found = mv.check(mv.Model(layer(mv.Input("x", template)))).diagnostics[0]
    assert words in found.help


def test_a_class_that_does_not_exist_gets_help_in_the_builders_words():
    with pytest.raises(AttributeError, match=r'use mv\.Glu\(activation="silu"\)'):
        _ = mv.SwiGLU
