"""An exported model file must check as the model that it comes from does."""

import pytest

from modelviz.graphlib.export.model_file.writing import as_model_file
from support import SAMPLES, gives, need_module, report_of, report_of_text


def round_trip(target, inputs=None, customs=0):
    report = report_of(target, inputs)
    text, _ = as_model_file(report, "model")
    again = report_of_text(text)
    assert again.ok and not again.unchecked
    assert (gives(again), again.parameters) == (gives(report), report.parameters)
    assert [each.name for each in again.outputs] == [each.name for each in report.outputs]
    assert sum(entry.node.op.kind == "custom" for entry in again.nodes.values()) == customs
    return text


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.*")), ids=lambda path: path.name)
def test_declared_models(path):
    assert len(round_trip(path).splitlines()) < 130


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "most_lines"),
    [("resnet50", 60), ("vit_b_16", 45), ("densenet121", 90), ("efficientnet_b0", 110), ("swin_t", 260)],
)
def test_torchvision(name, most_lines):
    need_module("torchvision")
    text = round_trip(f"torchvision.models:{name}", {"x": "f32[batch, 3, 224, 224]"})
    assert len(text.splitlines()) < most_lines


@pytest.mark.slow
def test_gpt2():
    need_module("transformers")
    text = round_trip(SAMPLES / "torch/gpt2/config.json")
    assert len(text.splitlines()) < 60
    assert "{name: h, op: gpt2_block, repeat: 12}" in text and "shares: transformer/wte" in text


@pytest.mark.slow
def test_llama(tmp_path):
    need_module("transformers")
    config = tmp_path / "config.json"
    config.write_text(
        '{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_key_value_heads": 8}'
    )
    text = round_trip(config)
    assert "repeat: 32" in text and "op: rms_norm" in text


@pytest.mark.slow
def test_a_unet():
    need_module("torch")
    round_trip(f"{SAMPLES}/torch/unet.py:UNet", {"image": "f32[batch, 3, h, w]"})


def test_what_has_no_op_is_custom_and_weights_are_counted_once():
    torch = need_module("torch")
    nn = torch.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.twin = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
            self.frozen = nn.Linear(8, 8).requires_grad_(False)
            self.experts = nn.ModuleList(nn.Linear(8, 4) for _ in range(3))
            self.cell = nn.LSTM(12, 6, proj_size=5)

        def forward(self, a, b):
            x = self.frozen(self.twin(a) - self.twin(b))
            return self.cell(torch.cat([expert(x) for expert in self.experts], 1))[0]

    text = round_trip(Net(), {"a": "f32[batch, 8]", "b": "f32[batch, 8]"}, customs=1)
    for words in "shares: twin", "trainable: false", "copies: 3", "parameters: 486":
        assert words in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2", "VGG16"])
def test_keras(name, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    keras = need_module("keras")
    with keras.StatelessScope(initialize_variables=False):
        model = getattr(keras.applications, name)(weights=None)
    round_trip(model)


ONNX = {
    "mlp": """(float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
        p = MatMul(x, w)  s = Add(p, b)  y = Relu(s) }""",
    "conv": """(float[batch, 1, h, w] x) => (float[batch, 2] y) <float[2, 1, 1, 1] k = {1, 2}> {
        c = Conv<strides = [2, 2]>(x, k)  g = GlobalAveragePool(c)  y = Flatten(g) }""",
    "tied": """(int64[batch, n] ids) => (float[batch, n, 3] y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
        e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }""",
}


@pytest.mark.parametrize("name", ONNX)
def test_onnx(name):
    parser = need_module("onnx.parser")
    round_trip(parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> net {ONNX[name]}'))


def test_names_stay_names():
    import modelviz as mv

    x = value = mv.Input("1", "f32[batch, 4]")
    for name in "a: b", "no", "}, {op: exp", "2", "#c", "line\nbreak", "null", "*":
        value = mv.Add()(mv.Dense(4, name=name, label=name, description=name)(value), x)
    again = report_of_text(round_trip(mv.Model({"a, b": value}, name="x\n- y")))
    assert again.model.name == "x\n- y"
    assert "line\nbreak" in [entry.node.label for entry in again.nodes.values()]
