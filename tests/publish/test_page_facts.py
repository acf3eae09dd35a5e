"""What the HTML page says of a model is true and whole."""

import numpy
import pytest

from publish.page_tools import heading, node, press
from support import SAMPLES, cli, need_module

TWO_PARTS = """\
inputs: {x: 'f32[4, 8]'}
blocks:
  pair: {inputs: [x], layers: [{op: dense, units: 8}, relu]}
layers:
  - {name: first, op: pair}
  - name: wrong
    op: dense
    in_features: 99
    units: 2
"""

SPREAD = """\
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(
            99,
            2,
        )

    def forward(self, x):
        return self.head(
            x.relu()
        )
"""

LONG_NAME = "the_output_of_the_second_norm_in_the_first_layer_of_the_encoder_of_the_model_as_it_was_exported"


def page_of(folder, *arguments):
    result = cli("render", *arguments, "-o", folder / "page.html", "--exit-zero")
    assert result.exit_code == 0, result.stderr
    return folder / "page.html"


@pytest.fixture
def layers_in_onnx(tmp_path):
    """Two copies of a norm, each in a module of its own, and of a `Where` with a constant."""
    onnx = need_module("onnx")
    helper, nodes, arrays, x = onnx.helper, [], {}, "x"
    for n in 0, 1:
        arrays |= {f"layer.{n}.scale": numpy.ones(8, "f"), f"layer.{n}.fill": numpy.zeros(1, "f")}
        normed, kept = LONG_NAME if n == 0 else "normed", f"kept{n}"
        norm = f"/layer.{n}/norm/LayerNormalization"
        nodes += [
            helper.make_node("LayerNormalization", [x, f"layer.{n}.scale"], [normed], norm),
            helper.make_node("Where", ["mask", normed, f"layer.{n}.fill"], [kept], f"/layer.{n}/Where"),
            helper.make_node("Tanh", [kept], [x := f"y{n}"], f"/layer.{n}/Tanh"),
        ]
    value = helper.make_tensor_value_info
    inputs = [value("x", onnx.TensorProto.FLOAT, [4, 8]), value("mask", onnx.TensorProto.BOOL, [4, 8])]
    stored = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "net", inputs, [value(x, onnx.TensorProto.FLOAT, [4, 8])], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), tmp_path / "net.onnx")
    return page_of(tmp_path, tmp_path / "net.onnx")


@pytest.mark.slow
def test_a_diagnostic_quotes_every_place_and_its_evidence(tmp_path, visit):
    need_module("torch")
    inputs = "--input", "words=i64[batch, n]", "--input", "labels=i64[batch]"
    page = visit(page_of(tmp_path, f"{SAMPLES}/broken/trains_badly.py:Classifier", *inputs))
    press(page, "n")
    card = page.inner_text("#details .finding")
    assert "trains_badly.py:11: LSTM is made here\n" in card and "self.lstm = nn.LSTM(width, width)" in card
    assert "trains_badly.py:16" in card and "evidence: in eval mode, changing sample 0" in card


@pytest.mark.slow
def test_a_python_statement_is_quoted_whole(tmp_path, visit):
    need_module("torch")
    (tmp_path / "net.py").write_text(SPREAD)
    page = visit(page_of(tmp_path, f"{tmp_path}/net.py:Net", "--input", "x=f32[4, 8]"))
    press(page, "n")
    quoted = page.locator("#details .finding pre").all_text_contents()
    assert quoted[0] == "return self.head(\n    x.relu()\n)"
    assert "self.head = nn.Linear(\n    99,\n    2,\n)" in quoted


def test_a_layer_of_several_lines_is_quoted_whole(drawn, visit):
    page = visit(drawn(TWO_PARTS))
    node(page, "wrong").click()
    assert (
        page.locator("#details > pre").text_content()
        == "- name: wrong\n  op: dense\n  in_features: 99\n  units: 2"
    )


@pytest.mark.parametrize("name", ["/layer.1/norm/LayerNormalization", "layer.1/norm"])
def test_a_later_copy_lists_its_own_weights(layers_in_onnx, visit, name):
    page = visit(layers_in_onnx)
    page.fill("#search", name)
    press(page, "Enter")
    rows = page.inner_text("#details dl:last-of-type")
    assert heading(page) == name and "layer.1.scale" in rows and "layer.0" not in rows


def test_a_later_copy_of_a_block_leads_to_its_own_layers(drawn, visit):
    page = visit(drawn("gpt2.yaml"))
    page.fill("#search", "decoder/7/mlp")
    press(page, "Enter")
    page.locator("#details .link", has_text="up").click()
    assert heading(page) == "decoder/7/mlp/up"


def test_the_constant_of_a_where_is_no_parameter(layers_in_onnx, visit):
    assert "trainable in the whole model\n16" in visit(layers_in_onnx).inner_text("#details")


def test_long_names_of_tensors_and_weights_are_found(layers_in_onnx, visit):
    page = visit(layers_in_onnx)
    for words in LONG_NAME, "layer.0.scale":
        page.fill("#search", words)
        assert (
            "/layer.0/norm/LayerNormalization" in page.locator("#results li > :first-child").all_inner_texts()
        )


def test_one_block_is_not_passed_off_as_the_whole_model(drawn, visit):
    page = visit(drawn(TWO_PARTS, "--only", "first"))
    assert page.inner_text("#facts") == "first: 3 nodes, 72 params · the whole model: 1 error"
    assert "trainable in first\n72\ntrainable in the whole model\n272" in page.inner_text("#details")
    page.click("#diagnostics button")
    assert "this is outside first" in page.inner_text("#details .finding")
