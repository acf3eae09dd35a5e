"""An error shows the lines behind it, and its help doesn't hide a fault that lies upstream."""

import json

import pytest

import modelviz as mv
from support import need_module

torch = need_module("torch")

HEADER = "import torch\nfrom torch import nn\n"
WRONG_SKIP = """
class Up(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 8, 1)  # made
    def forward(self, x, skip):
        return self.conv(torch.cat([x, skip], dim=1))  # fails
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.up = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 8, 1), Up()
    def forward(self, x):
        a = self.a(x)
        return self.up(self.b(a), a)  # calls
"""
MANY_BLOCKS = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(8, 32), nn.Linear(24, 8)
    def forward(self, x):
        return x + self.narrow(self.wide(x))
def Net():
    return nn.Sequential(*(Block() for _ in range(12)))
"""
PATCH_TABLE = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3 * 32 * 32, 8)
        self.table = nn.Parameter(torch.zeros(1, 1024, 8))
    def forward(self, x):
        b, c, h, w = x.shape
        patches = x.reshape(b, c, h // 32, 32, w // 32, 32).permute(0, 2, 4, 1, 3, 5).reshape(b, -1, c * 1024)
        return self.embed(patches) + self.table[:, : patches.size(1)]
"""


def check(source, tmp_path, **inputs):
    (tmp_path / "net.py").write_text(HEADER + source)
    return mv.check(f"{tmp_path / 'net.py'}:Net", inputs)


def test_a_wrong_skip_connection_shows_the_caller_and_is_not_cemented(tmp_path):
    (found,) = check(WRONG_SKIP, tmp_path, x="f32[b, 3, h, w]").diagnostics
    marks = [text.partition("# ")[2] for text in ["", *(HEADER + WRONG_SKIP).splitlines()]]
    lines = {place.message: place.location.line for place in found.related}
    assert marks[found.line] == "fails"
    assert (marks[lines["called from here"]], marks[lines["Conv2d is made here"]]) == ("calls", "made")
    assert "join" in found.help and not found.help.startswith("set in_channels")


def test_one_line_that_many_blocks_run_is_one_error_with_proved_help(tmp_path):
    (found,) = check(MANY_BLOCKS, tmp_path, x="f32[b, 8]").diagnostics
    assert (found.code, found.node) == ("size-mismatch", "0.narrow")
    assert "in_features=32" in found.help


def test_a_bound_is_assumed_and_a_multiple_is_told(tmp_path):
    report = check(PATCH_TABLE, tmp_path, x="f32[batch, 3, h, w]")
    assert [(d.code, d.message) for d in report.diagnostics] == [
        ("size-condition", "h and w must be multiples of 32")
    ]


def test_a_message_of_several_lines_keeps_them(tmp_path):
    source = "class Net(nn.Module):\n    def forward(self, x):\n        raise ValueError('first\\nsecond')"
    (found,) = check(source, tmp_path, x="f32[2]").diagnostics
    assert "first\nsecond" in found.message


def test_a_masked_image_is_no_mask(tmp_path):
    source = "class Net(nn.Module):\n    def forward(self, masked_image):\n        return masked_image.exp().tanh() + 1"
    check(source, tmp_path, masked_image="f32[2, 8]")
    picture = mv.draw(f"{tmp_path / 'net.py'}:Net", inputs={"masked_image": "f32[2, 8]"}, format="dot")
    assert "exp" in str(picture) and "tanh" in str(picture)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "inputs", "output", "conditions"),
    [
        (
            {"model_type": "swin", "depths": [2, 2, 2, 2]},
            {"pixel_values": "f32[b, 3, h, w]"},
            "f32[b, 768]",
            [],
        ),
        ({"model_type": "encodec"}, {"input_values": "f32[b, 1, n]"}, "f32[b, 1, n]", []),
    ],
)
def test_published_models_get_true_conditions_and_sizes(config, inputs, output, conditions, tmp_path):
    need_module("transformers")
    (tmp_path / "config.json").write_text(json.dumps(config))
    report = mv.check(tmp_path / "config.json", inputs)
    assert report.ok and [d.message for d in report.diagnostics if d.code == "size-condition"] == conditions
    assert str(list(report.outputs.values())[-1]) == output
    assert not any(each.shape[-1] == 1 for each in report.outputs.values())
