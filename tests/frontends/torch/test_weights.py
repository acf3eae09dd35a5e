"""`--weights`, and `load_state_dict` in the user's code. PyTorch's own loading is the judge."""

import argparse
import collections
import json
import os
from pathlib import Path

import pytest

import modelviz as mv
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.load.target import load
from support import SAMPLES, cli, need_module

torch = need_module("torch")
safetensors = need_module("safetensors.torch")

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self, classes=10, depth=3, width=8):
        super().__init__()
        block = lambda: nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width))
        self.blocks = nn.Sequential(*(block() for _ in range(depth)))
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.blocks(x))

class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.table(ids))
"""
exec(NET, classes := {})
Net, Tied = classes["Net"], classes["Tied"]


@pytest.fixture(autouse=True)
def _net(write):
    write("net.py", NET)


def said(file, name="net.py:Net"):
    found = [d for d in load(name, Request(weights=file)).diagnostics if d.code != "guessed-input"]
    return "".join(f"{d.code}: {d.message} = {d.help}" for d in found)


def prefixed(prefix, **options):
    return {prefix + key: value for key, value in Net(**options).state_dict().items()}


def without(word):
    return {key: value for key, value in Net().state_dict().items() if word not in key}


@pytest.mark.parametrize("file", ["w.pt", "w.safetensors"])
@pytest.mark.parametrize(
    ("state", "words"),
    [
        (prefixed(""), []),
        (without("num_batches_tracked"), []),
        (prefixed("module."), ["the prefix 'module.', which DataParallel", "removeprefix('module.')"]),
        (prefixed("_orig_mod.", classes=3), ["torch.compile", "from 3 to 10"]),
        (prefixed("model.net."), ["have the prefix 'model.net.'"]),
        ({k.replace("blocks.", "blocks._orig_mod."): v for k, v in prefixed("").items()}, ["torch.compile"]),
        (
            Net().blocks.state_dict(),
            ["lack the prefix 'blocks.'", "2 missing keys: head.weight and head.bias"],
        ),
        (prefixed("", classes=1000), ["head.weight: [1000, 8] in the checkpoint, [10, 8] in", "1000 to 10"]),
        (prefixed("", depth=1), ["missing keys: blocks.{1-2}.*"]),
        (prefixed("", depth=5), ["14 unexpected keys: blocks.{3-4}.*"]),
        (without("0.bias"), ["3 missing keys: blocks.{0-2}.0.bias"]),
        (prefixed("", width=4), ["blocks.{0-2}.0.weight: [4, 4] in the checkpoint, [8, 8] in the model"]),
    ],
)
def test_a_checkpoint_is_refused_exactly_when_pytorch_refuses_it(file, state, words):
    (torch.save if file == "w.pt" else safetensors.save_file)(dict(state), file)
    text = said(file)
    assert all(each in text for each in words), text
    if words:
        assert text.count("weights-mismatch") == 1
        with pytest.raises(RuntimeError):
            Net().load_state_dict(dict(state))
    else:
        assert text == "" and not any(Net().load_state_dict(state))


@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "generator"])
def test_a_training_checkpoint_is_looked_into(key):
    extras = {"args": argparse.Namespace(lr=1), "seen": collections.defaultdict(list, a=[1])}
    extras["best"] = need_module("numpy").float64(0.5)
    torch.save({"epoch": 3, key: Net().state_dict(), **extras}, "last.ckpt")
    assert said("last.ckpt") == ""
    assert "from 10 to 2" in said("last.ckpt", "net.py:Net(2)")


def test_the_old_format_is_read():
    torch.save({"model": Net().state_dict()}, "old.pth", _use_new_zipfile_serialization=False)
    assert said("old.pth") == "" and "from 10 to 2" in said("old.pth", "net.py:Net(2)")


def test_tied_weights_may_be_stored_once():
    safetensors.save_model(Tied(), "w.safetensors")
    assert len(safetensors.load_file("w.safetensors")) == 1
    assert said("w.safetensors", "net.py:Tied") == ""


def test_another_dtype_is_only_noted():
    safetensors.save_file(Net().bfloat16().state_dict(), "w.safetensors")
    assert said("w.safetensors").startswith("weights-dtype: w.safetensors holds 20 keys as bf16")


def test_shards_are_named_by_their_index_their_folder_or_any_one():
    os.mkdir("out")
    names = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    for name, state in zip(names, (without("head"), without("blocks"))):
        safetensors.save_file(state, f"out/{name}")
    index = Path("out/model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": {key: names["head" in key] for key in prefixed("")}}))
    assert [said(name) for name in (str(index), "out", f"out/{names[1]}")] == ["", "", ""]
    os.remove(f"out/{names[0]}")
    for name, words in (str(index), "No such file"), (f"out/{names[1]}", "its folder has 1"):
        with pytest.raises(mv.ModelvizError, match=words):
            said(name)


@pytest.mark.parametrize("file", ["w.pt", "w.safetensors"])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-40], "damaged"),
        (lambda data: data[:30], "damaged"),
        (lambda data: b"<html>Sign in</html>", "damaged"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(file, damage, words):
    (torch.save if file == "w.pt" else safetensors.save_file)(Net().state_dict(), file)
    Path(file).write_bytes(damage(Path(file).read_bytes()))
    with pytest.raises(mv.ModelvizError, match=f"can't read {file}: .*{words}"):
        said(file)


class Calls:
    def __init__(self, function):
        self.function = function

    def __reduce__(self):
        return self.function, ("made",)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, collections.UserString])
def test_nothing_in_the_file_is_run(function, is_zip):
    torch.save(
        {"model": Net().state_dict(), "x": Calls(function)}, "w.pt", _use_new_zipfile_serialization=is_zip
    )
    try:
        assert said("w.pt") == ""
    except mv.ModelvizError as error:
        assert "runs nothing from a checkpoint" in str(error)
    assert not os.path.exists("made")


def test_what_is_no_state_dict_is_refused():
    for content, words in (torch.nn.Linear(2, 2), "pickled object"), ({"epoch": 1}, "its keys are epoch"):
        torch.save(content, "w.pt")
        with pytest.raises(mv.ModelvizError, match=words):
            said("w.pt")


@pytest.mark.slow
def test_the_command():
    torch.save(Net().state_dict(), "w.pt")
    names = "net.py:Net", "net.py:Net(2)", SAMPLES / "cnn.yaml"
    assert [cli("check", name, "--weights", "w.pt").exit_code for name in names] == [0, 1, 2]


@pytest.mark.slow
def test_a_config_takes_what_from_pretrained_takes():
    transformers = need_module("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=50)
    transformers.GPT2Model(config).save_pretrained("bare")  # as GPT-2 is published, with no prefix
    transformers.GPT2LMHeadModel(config).save_pretrained("whole")
    assert said("whole", "whole") == said("bare", "whole") == ""
    config.n_layer = 2
    config.save_pretrained("whole")
    assert "transformer.h.1.*" in said("whole", "whole")


@pytest.mark.parametrize(
    ("saved", "call", "words"),
    [
        (prefixed("module."), "state", "the prefix 'module.'"),
        (prefixed("module."), "state, strict=False", "nothing at all is loaded"),
        (prefixed("", classes=3), "state, False", "from 3 to 10"),
        ({"state_dict": prefixed(""), "epoch": 1}, "state", "load checkpoint['state_dict']"),
        ({"state_dict": prefixed(""), "epoch": 1}, "state, strict=False", "inside ['state_dict']"),
        (without("head"), "state, strict=False", None),
        (prefixed(""), "state", None),
    ],
)
def test_a_load_in_the_users_code_is_explained_and_the_model_still_checked(write, saved, call, words):
    torch.save(saved, "w.pt")
    lines = [
        "import torch, net",
        "model, state = net.Net(), torch.load('w.pt')",
        f"model.load_state_dict({call})",
    ]
    report = mv.check(write("use.py", "\n".join(lines)), "f32[2, 8]")
    assert [(d.code, d.line) for d in report.diagnostics] == ([("weights-mismatch", 3)] if words else [])
    assert (words or "") in repr(report) and list(report.outputs.values()) == ["f32[2, 10]"]


def test_a_failure_that_the_script_handles_is_its_own_business(write):
    script = """
        import torch, net
        model = net.Net()
        try:
            model.load_state_dict({})
        except RuntimeError:
            model = net.Net(3)
    """
    report = mv.check(write("use.py", script), "f32[2, 8]")
    assert (report.diagnostics, list(report.outputs.values())) == ([], ["f32[2, 3]"])
