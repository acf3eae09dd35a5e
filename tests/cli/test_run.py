"""`modelviz run` on each kind of training script, sound and with a planted bug.

In a script, `<wrong | right>` is where the bug is planted.
"""

import json
import re
from pathlib import Path

import pytest

from support import cli, need_module

need_module("torch")
pytestmark = pytest.mark.slow

START = """
import sys, torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
loader = DataLoader(TensorDataset(torch.randn(400, 6, 8), torch.randint(3, (400,))), batch_size=5)

def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.ReLU(), nn.Linear(16, 3))
"""
PLAIN = """
model, criterion = net(), nn.CrossEntropyLoss()
optimiser = torch.optim.Adam(model.parameters(), float(sys.argv[2]))
while True:
    for x, y in loader:
        scores = model(x)<.softmax(1) | >
        loss = criterion(scores, y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(loss.item())
"""
ACCUMULATION = """
model = net()
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for at, (x, y) in enumerate(loader):
    (F.cross_entropy(model(x), y) / 4).backward()
    if at % 4 == 3:
        optimiser.step(); <pass | model.zero_grad(set_to_none=False)>
"""
AUTOCAST = """
model, scaler = net(), torch.amp.GradScaler("cpu")
optimiser = torch.optim.AdamW(model<[-1] | >.parameters())
for x, y in loader:
    with torch.autocast("cpu", torch.bfloat16):
        loss = F.cross_entropy(model(x), y)
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    optimiser.zero_grad()
"""
GAN = """
maker, judge = nn.Sequential(nn.Linear(4, 48), nn.Unflatten(1, (6, 8))), net()
first, second = (torch.optim.Adam(each.parameters()) for each in (judge, maker))
for real, _ in loader:
    fake = maker(torch.randn(len(real), 4))
    judge.zero_grad()
    F.softplus(-judge(real)).mean().backward()
    F.softplus(judge(fake.detach())).mean().backward()
    first.step()
    maker.zero_grad()
    F.binary_cross_entropy_with_logits(judge(fake)<.sigmoid() | >, torch.ones(len(real), 3)).backward()
    second.step()
"""
COMPILED = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 3< | , batch_first=True>)
    def forward(self, x):
        return self.lstm(x)[0]
model = torch.compile(Net())
optimiser = torch.optim.Adam(model.parameters())
for x, y in loader:
    F.cross_entropy(model(x).transpose(1, 2), y[:, None].expand(-1, 6)).backward()
    optimiser.step()
    optimiser.zero_grad()
"""
LIGHTNING = """
import lightning
class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net()
    def training_step(self, batch, index):
        x, y = batch
        loss = F.nll_loss(self.net(x).log_softmax(<0 | 1>), y)
        self.log("loss", loss)
        return loss
    def validation_step(self, batch, index):
        self.log("right", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
lightning.Trainer(logger=False, max_epochs=9).fit(Lit(), loader, loader)
"""
TRAINER = """
from transformers import BertConfig, BertModel, Trainer, TrainingArguments
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = BertModel(BertConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1, num_attention_heads=2))
        self.head = nn.Linear(8, 3)
    def forward(self, input_ids, labels):
        first = self.bert(input_ids).last_hidden_state[:, 0]
        logits = self.head(F.dropout(first, 0.1< | , self.training>))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}
rows = [{"input_ids": torch.randint(9, (7,)), "labels": 1}] * 64
Trainer(Net(), TrainingArguments("out", report_to=[], use_cpu=True), train_dataset=rows).train()
"""
SITE = re.compile(r"<(.*?) \| (.*?)>")


def run(script, *flags):
    Path("train.py").write_text(script)
    result = cli("run", "--format", "json", *flags, "train.py", "--lr", "3e-4")
    models = json.loads(result.stdout)["models"]
    return result, models[0] if models else None


def lines_of(diagnostic):
    return [place["line"] for place in (diagnostic, *diagnostic["related"])]


@pytest.mark.parametrize(
    ("script", "code", "needs"),
    [
        pytest.param(PLAIN, "loss-input", "torch", id="plain"),
        pytest.param(ACCUMULATION, "stale-gradient", "torch", id="accumulation"),
        pytest.param(AUTOCAST, "not-optimized", "torch", id="autocast"),
        pytest.param(GAN, "loss-input", "torch", id="gan"),
        pytest.param(COMPILED, "mixes-samples", "torch", id="compiled"),
        pytest.param(LIGHTNING, "mixes-samples", "lightning", id="lightning"),
        pytest.param(TRAINER, "eval-dropout", "accelerate", id="trainer"),
    ],
)
def test_each_kind_of_script(script, code, needs, write):
    need_module(needs)
    script = START + script
    result, model = run(SITE.sub(r"\2", script), "--strict")
    codes = {d["code"] for d in model["diagnostics"] if d["code"] != "unused" or d["severity"] != "note"}
    assert codes <= {"stopped"}
    assert result.exit_code == 0
    if needs == "accelerate":  # its loader reads ahead
        assert [each["steps"] for each in model["rehearsal"]["phases"]] == [8, 8]
    result, model = run(SITE.sub(r"\1", script), "--strict")
    (found,) = [d for d in model["diagnostics"] if d["severity"] != "note"]
    assert (found["code"], result.exit_code) == (code, 1)
    assert script[: SITE.search(script).start()].count("\n") + 1 in lines_of(found)


@pytest.mark.parametrize(
    ("last", "loss", "codes"),
    [
        ("nn.Softmax(0)", "scores.pow(2).mean()", ["mixes-samples"]),
        ("nn.Softmax(1)", "scores.pow(2).mean()", []),
        ("nn.Identity()", "scores.log_softmax(0).sum()", []),
    ],
    ids=["in the model", "sound", "a loss that ranks the samples"],
)
def test_a_softmax_over_the_batch_before_a_hand_written_loss(last, loss, codes, write):
    steps = f"scores = nn.Sequential(net(), {last})(torch.randn(5, 6, 8))\n{loss}.backward()\n"
    _, model = run(START + steps)
    assert [d["code"] for d in model["diagnostics"] if d["severity"] != "note"] == codes


MANY_BUGS = """
model = nn.Sequential(nn.Dropout(), net())
model[1][1].requires_grad = False
optimiser = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimiser, 3)
val_loader, total = DataLoader(loader.dataset, 10), 0
for epoch in range(99):
    for x, y in loader:
        loss = F.l1_loss(model(x), torch.zeros(5, 3))
        loss = F.cross_entropy(model.forward(x), y)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        schedule.step()
        total += loss
    with torch.no_grad():
        right = sum((model(x).argmax(1) == y).sum() for x, y in val_loader)
    best = model.state_dict()
"""


def test_two_short_epochs_show_the_bugs_of_the_loop(write):
    _, model = run(START + MANY_BUGS)
    assert {d["code"] for d in model["diagnostics"] if d["severity"] == "warning"} == {
        *("not-frozen", "loss-term", "clipping", "schedule", "kept-graph", "wrong-mode"),
        *("validation-data", "not-copied"),
    }
    phases = [(each["kind"], each["steps"]) for each in model["rehearsal"]["phases"]]
    assert phases == [("training", 8), ("evaluation", 0)] * 2


def test_a_notebook_that_counts_on_the_length_of_its_loader_gets_every_batch(write):
    loop = """
model, batches = nn.Linear(8, 1), iter(loader)
optimiser = torch.optim.SGD(model.parameters())
for step in range(len(loader)):
    optimiser.zero_grad()
    (model.forward(next(batches)[0]).abs() * (step < 70)).sum().sqrt().backward()
    optimiser.step()
"""
    cells = [{"cell_type": "code", "source": source} for source in ("%matplotlib inline" + START, loop)]
    Path("train.ipynb").write_text(json.dumps({"cells": cells}))
    (model,) = json.loads(cli("run", "--format", "json", "train.ipynb").stdout)["models"]
    assert {(d["code"], d["cell"], d["line"]) for d in model["diagnostics"]} == {("not-finite", 2, 6)}


def test_a_crash_in_the_model_is_explained_with_the_faults_after_it(write):
    script = START.replace("(48, 16)", "(40, 16)").replace("(16, 3)", "(12, 3)") + SITE.sub(r"\2", PLAIN)
    result, model = run(script, "-o", "model.svg")
    found = [(d["code"], d["node"]) for d in model["diagnostics"]]
    assert (found, result.exit_code) == ([("size-mismatch", "model.1"), ("size-mismatch", "model.3")], 1)
    assert 'data-id="model.3"' in Path("model.svg").read_text()


@pytest.mark.parametrize(
    ("target", "code"), [("y.float()", "index-dtype"), ("y + 3", "python")], ids=["a dtype", "the data"]
)
def test_a_crash_in_the_loss_is_an_error(target, code, write):
    result, model = run(START + f"x, y = next(iter(loader))\nF.nll_loss(net()(x).log_softmax(1), {target})\n")
    assert ([d["code"] for d in model["diagnostics"]], result.exit_code) == ([code], 1)


def test_a_script_that_saves_as_it_is_stopped_loses_no_checkpoint(write):
    Path("best.pt").write_text("weeks of training")
    loop = "".join(f"    {line}\n" for line in SITE.sub(r"\2", PLAIN).splitlines())
    script = f"{START}log = open('log.txt', 'w')\nlog.write('begun')\ntry:{loop}"
    script += "finally:\n    torch.save(model.state_dict(), 'best.pt')\n"
    result, _ = run(script, "--allow-write=log.txt")
    assert (result.exit_code, Path("best.pt").read_text(), Path("log.txt").read_text()) == (
        0,
        "weeks of training",
        "begun",
    )


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("print('hello')", "without calling a PyTorch model"),
        ("1 / 0", "ZeroDivisionError"),
        ("exit(3)", "status 3"),
        ("import threading\nthreading.Timer(60, print).start()", "left another thread running"),
        (
            START + "from concurrent.futures import ThreadPoolExecutor\n"
            "ThreadPoolExecutor().submit(net(), torch.randn(5, 6, 8)).result()",
            "calls a model in another thread",
        ),
    ],
)
def test_a_script_that_calls_no_model_is_status_2(script, words, write):
    result, model = run(script)
    assert (result.exit_code, model) == (2, None)
    assert words in result.stderr


def test_a_module_gets_its_own_options(write):
    Path("package").mkdir()
    Path("package/train.py").write_text(
        "import sys\nif __name__ == '__main__':\n    sys.exit(str(sys.argv[1:]))"
    )
    result = cli("run", "--format", "text", "-m", "package.train", "--strict", "-o", "x")
    assert "['--strict', '-o', 'x']" in result.stderr
