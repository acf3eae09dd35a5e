"""A small part of library_sweep.py, and the proof of each warning that it accepts."""

import runpy
from pathlib import Path

import pytest

from support import need_module

torch = need_module("torch")
sweep = runpy.run_path(str(Path(__file__).with_name("library_sweep.py")))
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize(
    "model",
    [
        "torchvision:resnet18",
        "torchvision:raft_small",
        "timm:vit_tiny_patch16_224",
        "timm:davit_tiny",
        "transformers:t5",
        "transformers:wav2vec2",
        "diffusers:UNet2DModel",
    ],
)
def test_a_library_model_gets_true_sizes_and_no_warning(model):
    need_module(model.partition(":")[0])
    row = sweep["judge"](model)
    assert row["faults"] == []
    assert row["runs"] >= 3 and row["exact"] > 0


@pytest.mark.parametrize("model", sweep["TRUE"])
def test_an_accepted_warning_is_true_on_real_tensors(model):
    need_module(model.partition(":")[0])
    module, inputs = sweep["build"](model)
    ((_, *shape),) = inputs.values()
    result = module(torch.randn([{"b": 2, "h": 16, "w": 16, "s": 1280}.get(n, n) for n in shape]))
    sum(each.sum() for each in result.values() if torch.is_tensor(each) and each.requires_grad).backward()
    assert all(weight.grad is None or not weight.grad.any() for weight in module.encoder.parameters())
