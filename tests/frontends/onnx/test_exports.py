"""Whole models: every tensor against onnxruntime, and what a picture makes of them."""

import io
import re
import warnings

import pytest

from frontends.onnx.models import assert_exact, check, model_of, onnx, outputs, with_weights
from support import cli, need_module, report_of

IMAGES = [{"batch": 2, "height": 64, "width": 96}, {"batch": 3, "height": 75, "width": 53}]
TEXTS = [{"batch": 2, "seq": 7}, {"batch": 3, "seq": 11}]


def exported(forward, layers, example, axes):
    torch = need_module("torch")

    class Net(torch.nn.ModuleList):
        def forward(self, x):
            return forward(x, *self)

    file, names = io.BytesIO(), {"input_names": ["x"], "dynamic_axes": {"x": axes}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Net(layers).eval(), (example,), file, dynamo=False, opset_version=17, **names)
    return onnx.load_from_string(file.getvalue())


def test_an_image_model_that_computes_its_shapes():
    torch = need_module("torch")
    nn, F = torch.nn, torch.nn.functional

    def forward(x, stem, up):
        skip = stem(x)
        y = up(F.max_pool2d(skip, 2))
        dy, dx = skip.size(2) - y.size(2), skip.size(3) - y.size(3)
        y = torch.cat([skip, F.pad(y, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], 1)
        y = F.avg_pool2d(F.interpolate(y, scale_factor=1.5), 3, 2, ceil_mode=True)
        grid = torch.stack(torch.meshgrid(torch.arange(y.size(2)), torch.arange(y.size(3)), indexing="ij"))
        left, right = y.chunk(2, 1)
        return (
            F.pixel_shuffle(left * right, 2)[:, :, 1:-1:2].flip(2),
            F.unfold(y, 3),
            (y[:, :2] + grid).flatten(2),
        )

    layers = [nn.Conv2d(3, 4, 5, 2), nn.ConvTranspose2d(4, 4, 2, 2)]
    model = exported(forward, layers, torch.ones(2, 3, 64, 96), {0: "batch", 2: "height", 3: "width"})
    assert_exact(model, *IMAGES)


def test_a_recurrent_model():
    torch = need_module("torch")
    nn = torch.nn
    layers = [nn.Embedding(9, 8), nn.LSTM(8, 6, 2, batch_first=True, bidirectional=True)]
    model = exported(
        lambda x, a, b: b(a(x))[0][:, -1], layers, torch.ones(2, 7).long(), {0: "batch", 1: "seq"}
    )
    assert assert_exact(model, *TEXTS).parameters == sum(
        p.numel() for p in nn.ModuleList(layers).parameters()
    )


@pytest.fixture(scope="module")
def bert():
    torch, transformers = need_module("torch"), need_module("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "vocab_size": 30}
    net = transformers.BertModel(
        transformers.BertConfig(num_hidden_layers=3, **sizes), add_pooling_layer=False
    )
    for weight in net.parameters():  # the exporter merges weights that are equal
        torch.nn.init.normal_(weight)
    return exported(lambda x, m: m(x, x > 0)[0], [net], torch.ones(2, 7).long(), {0: "batch", 1: "seq"})


def test_bert(bert):
    assert outputs(assert_exact(bert, *TEXTS)) == ["f32[batch, seq, 16]"]
    assert len(report_of(bert, {"x": "i64[1, 513]"}).diagnostics) == 1


def test_berts_picture_folds_its_layers_and_hides_its_plumbing(bert, tmp_path):
    onnx.save(bert, path := tmp_path / "bert.onnx")
    picture = cli("render", path, "--format", "mermaid", "--depth", "9").stdout
    assert "× 3" in picture
    assert "Softmax" in picture
    assert not re.search("Shape|Constant|initializer|Unsqueeze", picture)


@pytest.mark.parametrize("kind", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_model(kind, tmp_path):
    import numpy as np

    quantization = need_module("onnxruntime.quantization")
    text = """g (float[batch, 3, 8, 8] x) => (float[batch, 2] y) {
        a = Conv(x, w)
        b = Add(a, a)
        pooled = GlobalAveragePool(b)
        flat = Flatten(pooled)
        hidden = MatMul(flat, v)
        y = Gemm(hidden, u)
    }"""
    model = with_weights(model_of(text), w=(4, 3, 3, 3), v=(4, 5), u=(5, 2))
    del model.opset_import[1:]
    onnx.save(model, source := tmp_path / "float.onnx")
    if kind == "dynamic":
        quantization.quantize_dynamic(source, tmp_path / "q.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        feeds = iter([{"x": np.ones((1, 3, 8, 8), np.float32)}])
        reader = type(
            "Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)}
        )
        form = quantization.QuantFormat[kind]
        quantization.quantize_static(source, tmp_path / "q.onnx", reader(), quant_format=form)
    assert assert_exact(onnx.load(tmp_path / "q.onnx"), {"batch": 2}).parameters == 108 + 20 + 10


def test_weights_count_once_on_the_layer_that_uses_them():
    text = """g (int64[batch, 3] ids) => (y) <float half = {0.5}> {
        embedded = Gather(table, ids)
        normed = BatchNormalization(embedded, scale, bias, mean, variance)
        scaled = Mul(normed, half)
        tied = Transpose(table)
        y = MatMul(scaled, tied)
    }"""
    report = check(text, table=(10, 4), scale=(3,), bias=(3,), mean=(3,), variance=(3,))
    shown = {id: entry.result.parameters for id, entry in report.nodes.items() if not entry.node.plumbing}
    assert shown == {"ids": 0, "embedded": 40, "normed": 6, "scaled": 0, "y": 0}
    assert str(report.nodes["y"].result.multiply_adds) == "120*batch"


def test_dynamos_metadata_becomes_groups():
    model = model_of("g (float[2] x) => (y) { a = Neg(x)\nb = Relu(a)\ny = Tanh(b) }")
    scopes = {
        "pkg.torch.onnx.name_scopes": "['', 'encoder', 'encoder.layer.0', 'relu']",
        "pkg.torch.onnx.class_hierarchy": "['m.Net', 'm.Encoder', 'm.Layer', 'aten.relu.default']",
    }
    onnx.helper.set_metadata_props(model.graph.node[1], scopes)
    loaded = report_of(model).model
    assert [(g.id, g.kind) for g in loaded.groups.values()] == [
        ("encoder", "Encoder"),
        ("encoder/layer.0", "Layer"),
    ]
    assert [node.group for node in loaded.nodes] == [None, "encoder/layer.0", "encoder/layer.0", None]


def test_an_old_opset_writes_inputs_as_attributes():
    text = """g (float[batch, 3, height, 8] x) => (y) <float[4] scales = {1, 1, 2, 2}> {
        padded = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x)
        grown = Upsample(padded, scales)
        cut = Slice<starts = [1], ends = [2], axes = [1]>(grown)
        flat = Squeeze<axes = [1]>(cut)
        a, b = Split<axis = 2, split = [5, 15]>(flat)
        y, places = TopK<k = 2>(b)
    }"""
    report = assert_exact(model_of(text, opset=9), *IMAGES)
    assert outputs(report) == ["f32[batch, 2*height + 4, 2]"]


def test_onnxruntimes_own_operators():
    text = """g (int32[batch, seq] ids) => (y) {
        x, mask = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", gain, gain)
        a = com.microsoft.Attention<num_heads = 2>(x, qkv, bias)
        b = com.microsoft.MultiHeadAttention<num_heads = 2>(a, x, x)
        c, "", "", sum = com.microsoft.SkipLayerNormalization(b, x, gain)
        d = com.microsoft.BiasGelu(c, gain)
        e = SimplifiedLayerNormalization(d, gain)
        scores = com.microsoft.FusedMatMul<transB = 1>(e, x)
        y = com.microsoft.MatMulNBits<K = 16, N = 8, bits = 4, block_size = 16>(e, packed, scales)
    }"""
    model = with_weights(model_of(text), table=(20, 16), gain=(16,), qkv=(16, 48), bias=(48,), scales=(8,))
    model.graph.initializer.append(
        onnx.helper.make_tensor("packed", onnx.TensorProto.UINT8, [8, 1, 8], [1] * 64)
    )
    assert outputs(assert_exact(model, *TEXTS)) == ["f32[batch, seq, 8]"]
