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
    assert said("w.pt") == "" and not os.path.exists("made")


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


class Config(dict):
    pass


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_whatever_lies_beside_the_weights_is_skipped(options, monkeypatch):
    monkeypatch.setattr(collections, "Config", Config, raising=False)
    monkeypatch.setattr(Config, "__module__", "collections")
    others = {
        "model": Config(depth=3),
        "recent": collections.deque([0.5], maxlen=9),
        "loss": torch.tensor(0.5),
        "more": [torch.eye(3).to_sparse(), torch.device("cpu"), {torch.float16}, Path("a"), len],
    }
    torch.save({**others, "generator": Config(Net().state_dict(keep_vars=True))}, "w.pt", **options)
    assert said("w.pt") == "" and "from 10 to 2" in said("w.pt", "net.py:Net(2)")


def test_every_kind_of_tensor_is_read_as_pytorch_reads_it():
    from modelviz.graphlib.frontends.torch.weights.pickles import read_pickle

    marked = torch.ones(2, 3)
    marked.note = "an attribute"
    dtypes = torch.bool, torch.bfloat16, torch.uint16, torch.complex64, torch.float8_e5m2
    tensors = [torch.zeros(2, 3, dtype=dtype) for dtype in dtypes]
    tensors += [
        marked,
        marked.T[1:],
        torch.eye(4).to_sparse(),
        torch.empty(5, device="meta"),
        torch.tensor(1),
    ]
    torch.save(tensors, "w.pt")
    assert [(x.shape, x.dtype) for x in read_pickle(Path("w.pt"))] == [(x.shape, x.dtype) for x in tensors]


def test_a_file_in_the_old_format_that_lacks_its_last_byte_is_refused():
    torch.save(Net().state_dict(), "old.pth", _use_new_zipfile_serialization=False)
    Path("old.pth").write_bytes(Path("old.pth").read_bytes()[:-1])
    with pytest.raises(mv.ModelvizError, match="cut short"):
        said("old.pth")


def test_a_pickle_must_hold_each_name_of_a_tied_weight():
    torch.save(dict(Tied().named_parameters()), "w.pt")
    assert "1 missing key: head.weight" in said("w.pt", "net.py:Tied")


def test_a_dtype_is_called_by_its_own_name():
    safetensors.save_file(Net().to(torch.float8_e5m2).state_dict(), "w.safetensors")
    assert "as f8" in said("w.safetensors")
    if hasattr(torch, "float8_e8m0fnu"):
        safetensors.save_file(Net().to(torch.float8_e8m0fnu).state_dict(), "w.safetensors")
        assert "e8m0" in said("w.safetensors")


@pytest.mark.parametrize("name", ["pytorch_model.bin", "best.pt"])
def test_a_trainers_own_files_are_passed_over(name):
    os.mkdir("out")
    torch.save(Net().state_dict(), f"out/{name}")
    for other in "optimizer.pt", "rng_state.pth", "training_args.bin":
        torch.save({"state": torch.ones(3)}, f"out/{other}")
    assert said("out") == ""


def test_a_fold_is_no_shard():
    torch.save(Net(2).state_dict(), "fold-1-of-2.pt")
    torch.save(Net().state_dict(), "fold-2-of-2.pt")
    assert "from 2 to 10" in said("fold-1-of-2.pt") and said("fold-2-of-2.pt") == ""


@pytest.mark.slow
def test_a_config_with_an_infinity_is_built():
    transformers = need_module("transformers")
    sizes = {
        "hidden_size": 16,
        "num_heads": 4,
        "head_dim": 8,
        "n_groups": 1,
        "state_size": 4,
        "chunk_size": 4,
    }
    transformers.Mamba2Config(vocab_size=32, num_hidden_layers=1, **sizes).save_pretrained("mamba")
    assert mv.check("mamba", "i64[2, 8]").ok


@pytest.mark.slow
def test_older_names_are_placed_as_diffusers_places_them():
    vae = need_module("diffusers").AutoencoderKL(block_out_channels=(32,), sample_size=16)
    vae.save_config("vae")
    state = {key.replace("to_q", "query"): value for key, value in vae.state_dict().items()}
    safetensors.save_file(state, "vae/diffusion_pytorch_model.safetensors")
    assert "weights" not in said("vae", "vae")


@pytest.mark.slow
def test_an_adapter_is_compared_with_its_base():
    transformers, peft = need_module("transformers"), need_module("peft")
    sizes = {"vocab_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(hidden_size=16, architectures=["LlamaForCausalLM"], **sizes)
    config.save_pretrained("base")
    lora = peft.LoraConfig(r=2, target_modules=["q_proj"])
    peft.get_peft_model(transformers.LlamaForCausalLM(config), lora).save_pretrained("tuned")
    assert said("tuned", "base") == ""
    config.hidden_size = 8
    config.save_pretrained("base")
    assert "lora_A.weight: [2, 16] in the checkpoint, [2, 8] in the model" in said("tuned", "base")


@pytest.mark.slow
def test_from_pretrained_in_the_users_code_fills_its_buffers(write):
    transformers = need_module("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).save_pretrained("saved")
    script = """
        import transformers
        model = transformers.AutoModel.from_pretrained("saved")
        assert model.embeddings.position_ids[0].tolist() == list(range(512))
    """
    report = mv.check(write("use.py", script), {"input_ids": "i64[batch, 5]"})
    assert report.ok and "f32[batch, 5, 16]" in list(report.outputs.values())
