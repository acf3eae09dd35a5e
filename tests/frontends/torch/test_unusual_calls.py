"""Calls on which meta tensors and the CPU differ, and modules that are called in other ways than `forward(x)`."""
# ruff: noqa: E501

import pytest

import modelviz as mv
from frontends.torch.one_liners import check, errors, real
from support import need_module

torch = need_module("torch")

SOUND = """
return x[:, x.mean((0, 2)).topk(3).indices.numpy()]
return x[:, np.array([1, 2]), np.int64(2)]
return x[..., np.arange(8) < 3]
return x[np.arange(4), np.zeros(4, int)]
return x if x.data_ptr() == (x + 1).data_ptr() else x[0]
return x if x.data_ptr() == x.view(-1).data_ptr() != x[1].data_ptr() else x[0]
return torch.cat([torch.tensor([]), x], -2)
return torch.cat([torch.tensor([]).double(), x], 2)
return (x + torch.randn_like(x.transpose(0, 1)).transpose(0, 1)).view(-1, 8)
return (x.transpose(0, 1).contiguous() + 1).view(-1, 8)
return torch.native_batch_norm(x, None, None, torch.zeros(6), torch.ones(6), False, 0.1, 1e-5)[0]
""".strip().splitlines()

REFUSED = """
y = x.transpose(0, 1);return (torch.randn_like(y) + y).view(-1, 8)
return x.mT.relu().view(-1)
return x.mT.clone().view(-1)
return x[:, 6:].max()
return x[:, np.array([6])]
return F.conv1d(x, torch.ones(2, 6, 3), dilation=-1)
return F.conv_transpose1d(x, torch.ones(6, 2, 3), output_padding=2)
return x.clone().uniform_(3, -1)
return torch.bucketize(x, x[0])
return (x > 0).relu()
""".strip().splitlines()


@pytest.mark.parametrize("cheap", [2**19, 0], ids=["on the CPU", "on meta tensors"])
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_call_gives_what_pytorch_gives(tmp_path, monkeypatch, case, cheap):
    monkeypatch.setattr("modelviz.graphlib.frontends.torch.trace.evaluate._CHEAP", cheap)
    report, y = check(tmp_path, case, "f32[4, 6, 8]"), real(case)(torch.randn(4, 6, 8))
    assert (errors(report), list(report.outputs.values())) == ([], [f"f{y.itemsize * 8}{list(y.shape)}"])


@pytest.mark.parametrize("batch", [4, 40_000])
@pytest.mark.parametrize("case", REFUSED)
def test_what_pytorch_refuses_is_an_error(tmp_path, case, batch):
    with pytest.raises((RuntimeError, IndexError, NotImplementedError)):
        real(case)(torch.randn(4, 6, 8))
    (found,) = errors(check(tmp_path, case, f"f32[{batch}, 6, 8]"))
    assert found.code != "internal"


def test_a_mask_from_numpy_leaves_its_axis_unknown(tmp_path):
    report = check(tmp_path, "return x[:, (x[0] > 0).numpy()]", "f32[batch, 8]")
    assert list(report.outputs.values()) == ["f32[batch, ?]"]


def test_a_view_after_an_rnn_is_only_a_warning(tmp_path):
    report = check(
        tmp_path, "self.z = nn.GRU(8, 5, batch_first=True) | return self.z(x)[0].view(-1, 5)", "f32[4, 6, 8]"
    )
    assert [(d.severity, d.code) for d in report.diagnostics] == [("warning", "not-contiguous")]


def test_a_module_may_define_call_and_no_forward():
    class Loss(torch.nn.Module):
        def __call__(self, scores, genuine):
            return (scores - float(genuine)).square().mean(0)

    assert list(mv.check(Loss(), {"scores": "f32[batch, 1]", "genuine": True}).outputs.values()) == ["f32[1]"]
    assert [d.code for d in mv.check(Loss(), {"scores": "f32[batch, 1]", "genuine": None}).diagnostics] == [
        "trace"
    ]


@pytest.mark.parametrize("names", [("parts.0", "parts.1"), ("a", "b")])
def test_starred_arguments_are_given_one_by_one(names):
    class Net(torch.nn.Module):
        def forward(self, x, *parts, scale=1):
            return torch.cat([x, *parts], 1)

    report = mv.check(Net(), dict.fromkeys(("x", *names), "f32[batch, 8]"))
    assert list(report.outputs.values()) == ["f32[batch, 24]"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"use_cache": False}])
def test_llava_runs_with_its_cache_and_without(options):
    transformers = need_module("transformers")
    few = {"num_hidden_layers": 2}
    config = transformers.LlavaConfig(
        text_config={"model_type": "llama", **few}, vision_config={"model_type": "clip_vision_model", **few}
    )
    with torch.device("meta"):
        model = transformers.LlavaForConditionalGeneration(config)
    report = mv.check(model, {"input_ids": "i64[1, 600]", "pixel_values": "f32[1, 3, 224, 224]", **options})
    assert report.ok and next(iter(report.outputs.values())) == "f32[1, 600, 32000]"


@pytest.mark.parametrize("first", ["pass", "import not_installed"], ids=["run whole", "run in parts"])
def test_a_file_that_is_named_by_a_relative_path_sees_its_whole_path(tmp_path, monkeypatch, first):
    """As `auto_docstring` of transformers does, in a copy of one of its model files."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(
        f"{first}\nimport inspect, torch\n"
        "class Net(torch.nn.Module):\n"
        "    width = {__file__: 3}[inspect.getsourcefile(lambda: 0)]\n"
        "    def forward(self, x):\n"
        "        return x + torch.ones(self.width)\n"
    )
    (error,) = errors(mv.check("net.py:Net", "f32[4, 8]"))
    assert (error.code, error.file) == ("broadcast", "net.py")
