"""Imported layers in our own ops: one model gets the same findings through every front end."""

import json

import pytest

from frontends.lowering import lowered_kinds, unfaithful
from modelviz.cli.worker.plain_data import decode, encode
from modelviz.graphlib.engine.lowered import with_lowerings
from modelviz.graphlib.export.exporting import as_code
from support import need_module, report_of

YAML = """
framework: torch
channels: last
inputs:
  x: f32[batch, 6]
  target: f32[batch]
layers:
  - {{op: dense, name: hidden, units: 8, inputs: x}}
  - {{op: relu, name: active}}
  - {{op: dense, name: score, units: 1}}
  - {{op: subtract, name: miss, inputs: [score, target]}}
  - {{op: reshape, name: pairs, shape: [-1, {width}], inputs: active}}
  - {{op: add, name: total, inputs: [pairs, x]}}
outputs: [miss, total]
"""
ONNX = """g (float[batch, 6] x, float[batch] target) => (miss, total) <int64[2] s = {{-1, {width}}}> {{
    hidden = Gemm(x, w, b)
    active = Relu(hidden)
    score = Gemm(active, v, a)
    miss = Sub(score, target)
    pairs = Reshape(active, s)
    total = Add(pairs, x)
}}"""


def as_yaml(width, folder):
    path = folder / "model.yaml"
    path.write_text(YAML.format(width=width))
    return report_of(str(path))


def as_onnx(width, folder):
    from frontends.onnx.models import check

    return check(ONNX.format(width=width), w=(6, 8), b=(8,), v=(8, 1), a=(1,))


def as_keras(width, folder):
    from frontends.keras.oracle import L, config_of, keras

    x, target = keras.Input((6,), name="x"), keras.Input((), name="target")
    active = L.ReLU(name="active")(L.Dense(8, name="hidden")(x))
    miss = keras.src.ops.numpy.Subtract(name="miss")(L.Dense(1, name="score")(active), target)
    pairs = keras.src.ops.numpy.Reshape((-1, 6), name="pairs")(active)
    total = keras.src.ops.numpy.Add(name="total")(pairs, x)
    config = config_of(keras.Model([x, target], [miss, total]))
    next(layer for layer in config["config"]["layers"] if layer["name"] == "pairs")["config"]["newshape"] = [
        -1,
        width,
    ]
    path = folder / "model.json"
    path.write_text(json.dumps(config))
    return report_of(str(path))


@pytest.mark.parametrize("written", [as_yaml, as_onnx, as_keras])
def test_one_model_gets_the_same_findings_from_each_front_end(written, tmp_path):
    report = written(8, tmp_path)
    assert [(d.severity, d.code, d.node, d.message) for d in report.diagnostics] == [
        ("warning", "silent-broadcast", "miss", "[batch, 1] against [batch] broadcasts to [batch, batch]"),
        ("error", "broadcast", "total", "[batch, 8] and [batch, 6] don't broadcast: axis 1 is 8 against 6"),
    ]
    assert report.parameters == 65


@pytest.mark.parametrize("written", [as_onnx, as_keras])
def test_its_layers_lower_to_the_same_ops(written, tmp_path):
    kinds = lowered_kinds(written(8, tmp_path))
    wanted = {"hidden": "dense", "active": "relu", "score": "dense", "miss": "subtract", "pairs": "reshape"}
    assert {name: kinds[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    "column",
    ["c = Unsqueeze(n, one)", "s = Constant<value_ints = [-1, 1]>()\nc = Reshape(n, s)"],
)
def test_an_axis_of_1_that_an_onnx_file_adds_is_meant_to_broadcast(column):
    from frontends.onnx.models import check, outputs

    text = f"g (float[size] n) => (y) <int64[1] one = {{1}}> {{ {column}\ny = Sub(c, n) }}"
    assert outputs(check(text)) == ["f32[size, size]"]


IMAGE = "float[batch, 4, 8, 8] x"


@pytest.mark.parametrize(
    ("node", "weights", "steps"),
    [
        (
            "Conv<group = 2, strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b)",
            {"w": (6, 2, 3, 3), "b": (6,)},
            "conv",
        ),
        ('Conv<auto_pad = "SAME_LOWER">(x, w)', {"w": (6, 4, 2, 2)}, None),
        ("Conv(x, x)", {}, None),
        ("ConvTranspose<strides = [2, 2]>(x, w)", {"w": (4, 3, 2, 2)}, "conv_transpose"),
        ("MatMul(x, w)", {"w": (8, 3)}, "dense"),
        ("MatMul(x, x)", {}, "matmul"),
        ("BatchNormalization(x, a, b, c, d)", dict.fromkeys("abcd", (4,)), "batch_norm"),
        ("InstanceNormalization(x, a, b)", dict.fromkeys("ab", (4,)), "instance_norm"),
        ("LayerNormalization<axis = 2>(x, w)", {"w": (8, 8)}, "layer_norm"),
        ("PRelu(x, w)", {"w": (4, 1, 1)}, "prelu"),
        ("MaxPool<kernel_shape = [3, 3], ceil_mode = 1>(x)", {}, "max_pool"),
        ("GlobalAveragePool(x)", {}, "global_avg_pool"),
        ("Softmax<axis = 0>(x)", {}, "softmax"),
        ("Hardmax(x)", {}, None),
        ("Transpose<perm = [1, 0, 2, 3]>(x)", {}, "transpose"),
        ("ReduceL2(x)", {}, "vector_norm"),
        ("ReduceLogSum(x)", {}, None),
        ("DepthToSpace<blocksize = 2>(x)", {}, None),
    ],
)
def test_an_onnx_operator_lowers_faithfully_or_not_at_all(node, weights, steps):
    from frontends.onnx.models import check

    report = check(f"g ({IMAGE}) => (y) {{ y = {node} }}", **weights)
    assert lowered_kinds(report)["y"] == steps
    assert unfaithful(report, count_parameters=True) == {}


def test_an_old_softmax_works_on_every_axis_from_its_own():
    from frontends.onnx.models import check

    report = check(f"g ({IMAGE}) => (y) {{ y = Softmax<axis = 2>(x) }}", opset=11)
    entry = report.nodes["y"]
    [step] = entry.node.op.lower([report.carried(entry.edges[0])])
    assert step.op.axis == (2, 3)


def test_keras_layers_lower_with_their_activations():
    from frontends.keras.configs import report_on
    from frontends.keras.oracle import L, config_of, keras

    layers = [
        L.Conv2D(4, 3, strides=2, padding="same", activation="relu", name="a"),
        L.BatchNormalization(name="b"),
        L.SeparableConv2D(4, 3, name="c"),
        L.MaxPooling2D(name="d"),
        L.Reshape((-1, 4), name="e"),
        L.LSTM(5, name="f"),
        L.Dense(3, activation="softmax", name="g"),
    ]
    report = report_on(config_of(keras.Sequential([keras.Input((16, 16, 3), name="x"), *layers])))
    kinds = ["conv relu", "batch_norm", "depthwise_conv conv", "max_pool", "reshape", "lstm", "dense softmax"]
    assert [lowered_kinds(report)[name] for name in "abcdefg"] == kinds
    assert unfaithful(report, count_parameters=True) == {}


def test_a_lowering_is_plain_data():
    torch = need_module("torch")
    layers = torch.nn.Conv1d(3, 8, 3), torch.nn.LocalResponseNorm(2), torch.nn.LSTM(6, 4, bidirectional=True)
    report = with_lowerings(report_of(torch.nn.Sequential(*layers), {"input": "f32[batch, 3, 8]"}))
    again = decode(encode(report))
    assert lowered_kinds(again) == lowered_kinds(report)
    assert lowered_kinds(again)["2"].count("lstm") == 2, "an op that several steps share must stay one"
    assert as_code(again, "net") == as_code(report, "net")
