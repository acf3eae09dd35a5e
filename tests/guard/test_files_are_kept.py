"""Checking a script leaves every file as it was, and makes no new one. The script goes on as if it had."""

import builtins
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import modelviz as mv
from support import cli, need_module

torch = need_module("torch")

START = """\
import io, json, os, pickle, shutil, tempfile, zipfile
from pathlib import Path
import numpy as np
import torch
from torch import nn

model = nn.Sequential(nn.Linear(784, {width}), nn.ReLU(), nn.Linear({width}, 10))
weights = model.state_dict()
small = model[2].bias.detach()
"""
END = "\nmodel = nn.Sequential(model, nn.Linear(10, 3))\n"
INPUT = "--input=x=f32[2, 784]"

# Each saves to NAME, which is tried as a file that exists and as one that doesn't. `;` is a new line.
SAVES = """
torch.save(weights, NAME)
torch.save(model, Path(NAME))
torch.save(weights, NAME, _use_new_zipfile_serialization=False)
with open(NAME, "wb") as file:;    torch.save(weights, file)
file = open(NAME, "wb");torch.save(weights, file, _use_new_zipfile_serialization=False)
with io.FileIO(NAME, "w") as file:;    torch.save(weights, file)
buffer = io.BytesIO();torch.save(weights, buffer);Path(NAME).write_bytes(buffer.getvalue())
with open(NAME, "wb") as file:;    pickle.dump(model, file)
with open(NAME, "ab") as file:;    pickle.dump(small, file)
with open(NAME, "wb") as file:;    pickle.dump(small.numpy(), file, protocol=0)
with open(NAME, "wb") as file:;    np.save(file, model[0].weight.detach().cpu().numpy())
with open(NAME, "wb") as file:;    np.savez(file, **{k: v.numpy() for k, v in weights.items()})
np.savetxt(NAME, small.numpy())
small.numpy().tofile(NAME)
json.dump(small.tolist(), open(NAME, "w"))
with open(NAME, "w") as file:;    for value in small:;        print(value.item(), file=file)
array = np.memmap(NAME, np.float32, "w+", shape=10);array[:] = small.numpy();array.flush()
with zipfile.ZipFile(NAME, "w") as z:;    z.writestr("a", "b");    z.writestr("w", small.numpy().tobytes())
torch.jit.script(nn.Linear(2, 2)).save(NAME)
torch.save(weights, NAME + ".tmp");os.replace(NAME + ".tmp", NAME)
torch.save(weights, "tmp");shutil.move("tmp", NAME)
torch.save(weights, "last");shutil.copy2("last", NAME)
with tempfile.NamedTemporaryFile(dir=".", delete=False) as f:;    torch.save(weights, f);Path(f.name).rename(NAME)
with tempfile.NamedTemporaryFile(dir=".") as f:;    torch.save(weights, f.name);    shutil.copy(f.name, NAME)
with tempfile.TemporaryDirectory(dir=".") as d:;    torch.save(weights, d + "/w");    os.rename(d + "/w", NAME)
torch.save(weights, NAME);assert os.path.getsize(NAME);model.load_state_dict(torch.load(NAME))
import threading;t = threading.Thread(target=torch.save, args=(weights, NAME));t.start();t.join()
from safetensors.torch import save_file;save_file(weights, NAME)
from safetensors.torch import save_model;save_model(model, NAME)
from safetensors.torch import save;Path(NAME).write_bytes(save(weights))
from safetensors.numpy import save_file;save_file({"b": small.numpy()}, filename=NAME)
import sqlite3;os.path.exists(NAME) and os.remove(NAME);sqlite3.connect(NAME).execute("create table t(x)")
import h5py;with h5py.File(NAME, "w") as file:;    file["b"] = small.numpy()
""".strip().splitlines()

HARMS = """
os.remove("old.pt");assert not os.path.exists("old.pt")
Path("old.pt").unlink();Path("old.pt").write_text("new")
os.rename("old.pt", "old.bak");assert Path("old.bak").read_bytes().startswith(b"trained")
os.truncate("old.pt", 0)
open("old.pt", "w").close()
open("old.pt", "r+").write("x")
os.write(os.open("old.pt", os.O_WRONLY), b"x")
os.link("old.pt", "link");open("link", "w").close();os.remove("link")
shutil.rmtree("runs");os.makedirs("runs/1");torch.save(weights, "runs/1/best.pt")
shutil.move("runs", "runs-old");os.mkdir("runs");Path("runs/notes").write_text("")
os.symlink("runs", "latest");open("latest/1/best.pt", "a").write("x");os.chmod("old.pt", 0o400)
import logging;logging.getLogger("a").addHandler(logging.FileHandler("old.pt"));logging.getLogger("a").error("b")
os.mkdir("new");os.chdir("new");torch.save(weights, "../old.pt");assert os.getcwd().endswith("/new")
os.chdir("runs/1");torch.save(weights, "best.pt");os.chdir("../..")
""".strip().splitlines()


def contents():
    return {
        str(path): path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in Path().rglob("*")
    }


def script(write, case, name="old.pt", width=512):
    write("old.pt", "trained for a week")
    write("runs/1/best.pt", "the best so far")
    return write("train.py", START.format(width=width) + f"NAME = {name!r}\n" + case.replace(";", "\n") + END)


def codes(result):
    (model,) = json.loads(result.stdout)["models"]
    return [each["code"] for each in model["diagnostics"]]


def outcome(model):
    return [each["code"] for each in model["diagnostics"]], [each["shape"] for each in model["outputs"]]


def by_the_command(path):
    return outcome(*json.loads(cli("check", path, INPUT, "--format=json").stdout)["models"])


def in_this_process(path):
    return outcome(mv.check(path, {"x": "f32[2, 784]"}).to_dict())


@pytest.mark.parametrize("name", ["old.pt", "new.pt"])
@pytest.mark.parametrize("case", SAVES)
def test_a_save_is_held_back_and_the_script_goes_on(write, case, name):
    for package in "safetensors", "h5py":
        if package in case:
            need_module(package)
    for width, check in (512, by_the_command), (1, by_the_command), (512, in_this_process):
        path = script(write, case, name, width)
        before = contents()
        assert (check(path), contents()) == ((["stopped"], [[2, 3]]), before)


@pytest.mark.parametrize("check", [by_the_command, in_this_process])
@pytest.mark.parametrize("case", HARMS)
def test_no_file_is_emptied_moved_or_removed(write, case, check):
    path = script(write, case)
    before = contents()
    codes, shapes = check(path)
    assert (codes, shapes, contents()) == (["stopped"] * ("os.link" not in case), [[2, 3]], before)


@pytest.mark.parametrize("then", ["", "GPT2Model.from_pretrained('saved')"])
def test_save_pretrained_is_held_back(write, then):
    need_module("transformers")
    write("saved/config.json", '{"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 2}')
    write("saved/model-00001-of-00002.safetensors", "trained")
    source = f"""
        from transformers import GPT2Config, GPT2Model
        model = GPT2Model(GPT2Config(n_layer=1, n_embd=16, n_head=2))
        model.save_pretrained("saved")
        model.save_pretrained("new")
        {then}
    """
    path = write("tune.py", source)
    before = contents()
    assert mv.check(path).ok
    assert contents() == before


@pytest.mark.parametrize(
    "command", ["render train.py -o - --format dot", "summary train.py", "diff train.py train.py"]
)
def test_every_command_is_guarded(write, command):
    script(write, "torch.save(weights, NAME)")
    assert cli(*command.split(), INPUT).exit_code == 0
    assert Path("old.pt").read_text() == "trained for a week"


def test_embed_is_guarded(write):
    script(write, "torch.save(weights, NAME)")
    write("page.md", f"<!-- modelviz train.py '{INPUT}' --format mermaid -->\n<!-- /modelviz -->\n")
    assert cli("embed", "page.md").exit_code == 0
    assert Path("old.pt").read_text() == "trained for a week"


def test_one_note_names_all_that_was_held_back(write):
    case = 'os.makedirs("logs/1");open("logs/1/a", "w");os.remove("old.pt");open("b", "w");os.remove("b")'
    [note] = mv.check(script(write, case), {"x": "f32[2, 784]"}).diagnostics
    assert (note.message, note.line) == ("the script's change to logs and old.pt was held back", 11)


LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if os.path.exists("w.pt"):
    model.load_state_dict(torch.load("w.pt"))
try:
    for step in range(STEPS):
        loss = nn.functional.cross_entropy(model(torch.randn(8, 784)), torch.randint(0, 10, (8,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
finally:
    torch.save(model.state_dict(), "w.pt")
"""


def test_a_script_that_trains_is_stopped_and_its_model_checked(write):
    write("train.py", START.format(width=512) + LOOP.replace("STEPS", "3"))
    subprocess.run([sys.executable, "train.py"], check=True)
    write("train.py", START.format(width=512) + LOOP.replace("STEPS", "10**9"))
    before = contents()
    assert len(before["w.pt"][0]) > 1_600_000
    result = cli("check", "train.py", INPUT)
    assert "stopped here, where it starts to train" in result.stdout
    assert "no errors; gives f32[2, 10]" in result.stdout
    assert "error[size-mismatch]" in cli("check", "train.py", "--input=x=f32[2, 9]").stdout
    assert contents() == before


def test_a_model_that_is_local_to_main_is_found_when_training_starts(write):
    body = (START.format(width=512) + LOOP.replace("STEPS", "10**9")).replace("\n", "\n    ")
    write("train.py", f"def main():\n    {body}\nmain()\n")
    assert "no errors; gives f32[2, 10]" in cli("check", "train.py", INPUT).stdout


def test_a_backward_pass_before_the_model_is_built_stops_nothing(write):
    source = "import torch\ntorch.ones(1, requires_grad=True).backward()\nmodel = torch.nn.Linear(784, 1)\n"
    assert codes(cli("check", write("net.py", source), INPUT, "--format=json")) == []


def test_a_keras_script_is_stopped_and_its_saved_model_kept(write, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    need_module("keras")
    source = """
        import keras, numpy
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
        model.compile("sgd", "mse")
        for name in "old.keras", "new.keras", "new.weights.h5":
            (model.save_weights if name.endswith("h5") else model.save)(name)
        model.fit(numpy.ones((8, 4)), numpy.ones((8, 2)), epochs=10**9)
    """
    write("old.keras", "trained")
    path = write("fit.py", source)
    before = contents()
    report = mv.check(path)
    assert (report.ok, report.parameters, contents()) == (True, 10, before)


def test_a_script_reads_back_what_it_wrote_over_an_old_file(write):
    need_module("onnx")
    source = """
        import onnx
        text = '<ir_version: 8, opset_import: ["" : 17]> net (float[2] x) => (float[2] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), "net.onnx")
        model = onnx.load("net.onnx")
    """
    write("net.onnx", "an older export")
    assert "gives f32[2]" in cli("check", write("export.py", source)).stdout
    assert Path("net.onnx").read_text() == "an older export"


@pytest.mark.parametrize("case", ["held[0]('old.pt', 'w')", "held[1]('old.pt')", "held[2]('runs', 'old.pt')"])
def test_a_real_function_that_a_library_kept_hold_of_is_refused(write, monkeypatch, case):
    monkeypatch.setattr(json, "held", (open, os.remove, os.replace), raising=False)
    path = script(write, f"json.{case}")
    before = contents()
    report = mv.check(path, {"x": "f32[2, 784]"})
    assert ({each.code for each in report.diagnostics}, contents()) == ({"stopped"}, before)


def test_a_large_file_is_not_copied(write):
    with open("tokens.bin", "wb") as file:
        file.truncate(2**30)
    result = cli("check", script(write, "np.memmap('tokens.bin')"), INPUT)
    assert result.exit_code == 2
    assert "open it for reading only" in result.stderr


def test_a_live_module_that_saves_in_forward(write):
    class Dumps(torch.nn.Module):
        def forward(self, x):
            torch.save(x, "old.pt")
            torch.save(x, "new.pt")
            return x

    write("old.pt", "real activations")
    before = contents()
    report = mv.check(Dumps(), {"x": "f32[b, 4]"})
    assert (report.ok, report.unchecked, contents()) == (True, [], before)
    assert [each.code for each in report.diagnostics] == ["stopped"]


def test_an_exit_handler_saves_nothing_once_the_callers_program_ends(write):
    script(write, "import atexit;atexit.register(torch.save, weights, NAME)")
    program = "import modelviz; assert modelviz.check('train.py', {'x': 'f32[2, 784]'}).ok"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("old.pt").read_text() == "trained for a week"


def test_the_callers_other_threads_write_as_ever_and_every_patch_is_undone(write):
    def functions():
        patched = builtins.open, io.open, io.FileIO, os.replace, os.stat, threading.Thread.start, sys.stdout
        return *patched, torch._C.PyTorchFileWriter, torch.nn.Module.__call__, torch.Tensor.backward

    def save():
        inside.wait()
        torch.save(torch.ones(2), "old.pt")
        saved.set()

    class Waits(torch.nn.Module):
        def forward(self, x):
            inside.set()
            saved.wait()
            return x

    inside, saved, before = threading.Event(), threading.Event(), functions()
    write("old.pt", "the last epoch")
    threading.Thread(target=save).start()
    assert mv.check(Waits(), {"x": "f32[2]"}).diagnostics == []
    assert torch.load("old.pt").tolist() == [1, 1]
    assert functions() == before
