"""What a rehearsal makes of loops that are written by hand. The scripts run in this process, which is quick."""

import runpy
from contextlib import ExitStack
from itertools import count

import pytest

from modelviz.graphlib.frontends.torch.script import budget
from modelviz.graphlib.frontends.torch.script.threads import Threads
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.guard.stopping import Stopper
from support import need_module

need_module("torch")

START = """
import copy, threading, torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))

def batches(count):
    for _ in range(count):
        yield torch.randn(6, 4), torch.randint(3, (6,))
"""
EPOCHS = """
optimiser, teacher = torch.optim.SGD(model.parameters(), 0.01), copy.deepcopy(model)
for epoch in range(4):
    model.train()
    for x, y in batches(5):
        optimiser.zero_grad()
        loss = F.cross_entropy(model(x), y)
        {before}
        loss.backward()
        optimiser.step()
        {after}
    for x, y in batches(2):
        {between}
"""
SCORE = "F.cross_entropy(model(x), y).item()"


@pytest.fixture
def rehearse(tmp_path):
    from modelviz.graphlib.frontends.torch.script.watch import Watch

    def run(script):
        path, threads, stopper = tmp_path / "train.py", Threads(), Stopper()
        path.write_text(START + script)
        with ExitStack() as stack:
            patches = stack.enter_context(Patches(lambda: not threads.is_another()))
            watch = Watch(patches, stack, stopper, threads)
            with stopper.running():
                runpy.run_path(str(path))
        return watch.model(str(path), None)

    return run


def epochs(before="", after="", between="pass"):
    return EPOCHS.format(before=before, after=after, between=between)


def warnings(model):
    return [each.code for each in model.diagnostics if each.severity != "note"]


def phases(model):
    return [(each.kind, each.mode, each.steps) for each in model.rehearsal.phases]


@pytest.mark.parametrize(
    "score",
    [SCORE, "float(nn.CrossEntropyLoss()(model(x), y).detach())", "f'{(model(x).argmax(1) == y).sum()}'"],
    ids=["a function", "a module", "an accuracy"],
)
def test_a_validation_needs_neither_no_grad_nor_a_loader(score, rehearse):
    model = rehearse(epochs(between=f"model.eval(); {score}"))
    assert phases(model) == [("training", "train", 5), ("evaluation", "eval", 0)] * 2
    assert (warnings(model), model.rehearsal.unseen) == ([], ())
    assert warnings(rehearse(epochs(between=score))) == ["wrong-mode"]


LOOK_ALIKES = {
    "new statistics": {"between": "model(x)"},
    "a teacher": {"between": "F.cross_entropy(teacher(x), y).item()"},
    "a rollout": {"between": "bool(model(x)[0].argmax() == 1)"},
    "an attack": {
        "between": "e = F.cross_entropy(model(x.requires_grad_()), y); torch.autograd.grad(e, x); e.item()"
    },
    "a detached pass": {"before": "loss = loss + F.mse_loss(model(x + 1), model(x + 2).detach())"},
    "a monitor in the step": {"before": "F.cross_entropy(model(x + 1), y).item()"},
    "a second look": {"after": SCORE},
    "a second look without a graph": {"after": f"with torch.no_grad(): {SCORE}"},
    "a skipped batch": {"before": "if loss.item() and y[0] == 0: continue"},
}


@pytest.mark.parametrize("parts", LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_what_only_looks_like_a_validation_is_no_fault_and_ends_no_epoch(parts, rehearse):
    model = rehearse(epochs(**parts))
    assert warnings(model) == []
    assert "stopped" not in [each.code for each in model.diagnostics]


def test_sampling_is_an_evaluation_whose_inputs_may_have_any_scale(rehearse):
    model = rehearse(epochs(between="model.eval(); model[0](9 * torch.randn(64, 4))"))
    assert phases(model)[:2] == [("training", "train", 5), ("evaluation", "eval", 0)]
    assert (warnings(model), model.rehearsal.unseen) == ([], ())


def test_acting_in_eval_mode_before_each_step_is_no_evaluation(rehearse):
    model = rehearse(epochs(after="model.eval(); model(x + 1).argmax().item(); model.train()"))
    assert model.rehearsal.unseen == ("an evaluation",)


def test_sampling_after_epochs_of_one_batch(rehearse):
    script = epochs(between="model.eval(); model(x)").replace(
        "batches(5)", "torch.utils.data.DataLoader(list(batches(1)), None)"
    )
    assert phases(rehearse(script))[:2] == [("training", "train", 1), ("evaluation", "eval", 0)]


ONE_STEP = """
optimiser = torch.optim.SGD(model.parameters())
model(torch.randn(6, 4)).sum().backward()
optimiser.step()
model.eval()
class Sampler(nn.Module):
    def forward(self, x):
        for _ in range(2000):
            model(x)
sampler = Sampler().eval()
sampler.model = model
"""


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        (ONE_STEP + "for x, _ in batches(2000): model(x)", 60),
        (ONE_STEP + "sampler(torch.randn(6, 4))", 60),
        ("for x, _ in batches(2000): model(x)", 300),
    ],
    ids=["many calls", "one long call", "before training"],
)
def test_the_time_limit_holds_outside_training(script, limit, rehearse, monkeypatch):
    monkeypatch.setattr(budget, "monotonic", count(1).__next__)
    (stopped,) = [each for each in rehearse(script).diagnostics if each.code == "stopped"]
    assert limit < int(stopped.message.split()[-2]) < limit + 5


BY_HAND = """
for x, y in batches(6):
    F.cross_entropy(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    with torch.no_grad():
        for p in model.parameters():
            {}
"""


@pytest.mark.parametrize(
    "update",
    [
        "p -= 0.1 * p.grad",
        "p.data.add_(p.grad, alpha=-0.1)",
        "p.data = p.data - 0.1 * p.grad",
        "p.data -= 0.1 * p.grad",
        "torch._foreach_sub_([p], [p.grad])",
    ],
)
def test_an_update_by_hand_is_a_step(update, rehearse):
    model = rehearse(BY_HAND.format(f"{update}; p.grad.zero_()"))
    assert (model.failure, warnings(model), phases(model)) == (None, [], [("training", "train", 6)])
    assert model.rehearsal.phases[0].gradient_norm == pytest.approx((0.1, 0.1), 1e-3)
    assert warnings(rehearse(BY_HAND.format(update))) == ["stale-gradient"]


@pytest.mark.parametrize(
    ("update", "codes"),
    [("p -= p.grad; p.grad *= 0.9", []), ("p.grad.zero_(); p -= p.grad", ["lost-gradient"])],
    ids=["momentum", "cleared too soon"],
)
def test_the_gradients_of_an_update_by_hand(update, codes, rehearse):
    assert warnings(rehearse(BY_HAND.format(update))) == codes


def test_a_gan_that_is_updated_by_hand(rehearse):
    script = """
maker = nn.Linear(4, 4)
def learn(net, loss):
    net.zero_grad()
    loss.backward()
    for p in net.parameters():
        p.data.sub_(0.01 * p.grad)
for x, y in batches(6):
    learn(model, F.cross_entropy(model(maker(x).detach()), y))
    learn(maker, -F.cross_entropy(model(maker(x)), y))
"""
    model = rehearse(script)
    assert (warnings(model), phases(model)) == ([], [("training", "train", 12)])


def test_steps_in_another_thread_are_no_pass(rehearse):
    script = """
optimiser = torch.optim.SGD(model.parameters())
model(torch.randn(6, 4))
def train():
    model(torch.randn(6, 4)).sum().backward()
    optimiser.step()
thread = threading.Thread(target=train)
thread.start()
thread.join()
"""
    assert "another thread" in rehearse(script).failure


def test_a_loader_that_reads_ahead_splits_no_epoch(rehearse):
    script = """
optimiser = torch.optim.SGD(model.parameters())
loader = torch.utils.data.DataLoader(list(batches(5)), None)
def ahead():
    rest = iter(loader)
    batch = next(rest)
    for later in rest:
        yield batch
        batch = later
    yield batch
for epoch in range(2):
    for x, y in ahead():
        optimiser.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimiser.step()
"""
    assert phases(rehearse(script)) == [("training", "train", 5)] * 2
