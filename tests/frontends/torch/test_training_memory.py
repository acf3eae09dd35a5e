"""`summary --training`, with a real step as the judge, and `mv.summary`. training_sweep.py has published models."""

import runpy
from pathlib import Path

import pytest

import modelviz as mv
from support import SAMPLES, cli, need_module

torch = need_module("torch")
nn = torch.nn
sweep = runpy.run_path(str(Path(__file__).with_name("training_sweep.py")))

CNN = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(1800, 4)]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.Tanh()], (32, 64)),
        ([nn.Linear(64, 256).requires_grad_(False), nn.GELU(), nn.Linear(256, 4)], (32, 64)),
        ([nn.Linear(64, 64), nn.Linear(64, 256).requires_grad_(False), nn.Softmax(-1)], (32, 64)),
        ([shared := nn.Linear(64, 64), nn.ReLU(), shared], (32, 64)),
        (CNN, (8, 3, 32, 32)),
        ([nn.TransformerEncoderLayer(128, 2, 256, dropout=0.0, batch_first=True)], (4, 32, 128)),
        ([nn.TransformerEncoderLayer(128, 2, 256, batch_first=True)], (4, 96, 128)),
        ([nn.Linear(64, 64), nn.Dropout(), nn.RMSNorm(64), nn.GRU(64, 32, 2)], (20, 8, 64)),
    ],
)
def test_the_estimate_is_that_of_a_real_step(layers, shape):
    module, x = nn.Sequential(*layers), torch.randn(shape)
    assert sweep["estimated"](module, x) == pytest.approx(sweep["measured"](module, x), rel=0.02)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="the workspace is that of oneDNN")
@pytest.mark.skipif(torch.__version__ < "2.14", reason="older oneDNN lays its workspace out otherwise")
@pytest.mark.parametrize("widths", [(96, 96), (200, 48), (24, 80)])
def test_the_estimate_for_an_lstm(widths):
    module, x = nn.LSTM(*widths, 2, batch_first=True), torch.randn(8, 40, widths[0])
    assert sweep["estimated"](module, x) == pytest.approx(sweep["measured"](module, x), rel=0.15)


@pytest.mark.slow
def test_a_model_from_the_worker_gets_the_same_estimate(write):
    file = write(
        "net.py",
        "from torch import nn\nmodel = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 2))",
    )
    text = cli("summary", file, "--input", "input=f32[32, 64]", "--training", "sgd").stdout
    assert "Saved activations 40.0 KiB" in " ".join(text.replace(":", "").split())


def test_a_model_file_gets_the_same_estimate_as_its_module(write):
    layers = "[{op: dense, units: 256, activation: gelu}, {op: dense, units: 64, activation: relu}]"
    file = write("net.yaml", f"framework: torch\ninputs:\n  x: f32[32, 64]\nlayers: {layers}")
    module = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.ReLU())
    assert sweep["estimated"](file, None) == sweep["measured"](module, torch.randn(32, 64))


@pytest.mark.parametrize("form", ["text", "markdown"])
@pytest.mark.parametrize(
    ("optimizer", "state"), [("adamw", "272.1 KiB"), ("adam", "272.1 KiB"), ("sgd", "0 bytes")]
)
def test_the_command(optimizer, state, form):
    result = cli("summary", SAMPLES / "cnn.yaml", "--training", optimizer, "--format", form)
    text = " ".join(result.stdout.replace(":", "").split())
    assert "Gradients 136.0 KiB" in text and f"Optimiser state {state}" in text and "Training memory" in text


def test_summary_gives_the_commands_table():
    file = SAMPLES / "gpt2.yaml"
    assert str(mv.summary(file, depth=0)) == cli("summary", file, "--depth", 0).stdout
    assert str(mv.summary(mv.check(file), depth=0)) == str(mv.summary(file, depth=0)) != str(mv.summary(file))


def test_summary_shows_faults_and_keeps_names_as_text():
    module = nn.Sequential()
    module.add_module("<b>", nn.Linear(9, 2))
    table = mv.summary(module, torch.zeros(2, 8))
    assert "<b> (error)" in str(table) and "error[size-mismatch]" in str(table)
    assert "&lt;b&gt; (error)" in table._repr_html_() and "<b>" not in table._repr_html_()
