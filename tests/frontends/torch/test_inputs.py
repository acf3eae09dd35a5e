"""Plain values, nests, positional examples, and no input at all."""

import re
from collections import UserDict, namedtuple
from dataclasses import dataclass

import pytest

import modelviz as mv
from support import SAMPLES, cli, need_module

torch = need_module("torch")
nn, F = torch.nn, torch.nn.functional
X = torch.zeros(2, 8)


def net(forward, **layers):
    module = type("Net", (nn.Module,), {"forward": forward})()
    for name, layer in (layers or {"a": nn.Linear(8, 4)}).items():
        setattr(module, name, layer)
    return module


def gives(module, inputs=None, notes=()):
    report = mv.check(module, inputs)
    assert ([d.code for d in report.diagnostics], report.unchecked) == (list(notes), [])
    return ", ".join(map(str, report.outputs.values()))


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), ("False", False), ("'sum'", "sum"), ("None", None), ("0.5", 0.5), ("[0.5]", [0.5]), (3, 3)],
)
def test_a_plain_value_is_passed_as_it_is(text, value):
    seen = []
    module = net(lambda self, x, option: seen.append(option) or self.a(x))
    assert gives(module, {"x": "f32[2, 8]", "option": text}) == "f32[2, 4]"
    assert seen and all(each == value and type(each) is type(value) for each in seen)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": "f32[2, 8]", "mode": "sum"}, "mode='sum'"),
        ({"x": "f32[2, 8"}, "is not a template"),
        ({"x": {"shape": [2], "dtpye": "f32"}}, "did you mean 'dtype'"),
        ({"x": "f32[2, 8]", "mdoe": "1"}, "did you mean 'mode'"),
        ({"x": X, "mdoe": X}, "did you mean 'mode'"),
        ({"xx": X}, "has no argument 'xx'"),
        ((X, X, X), "takes x and mode, but got 3 inputs"),
        ("f32[2, 8", "is not a template"),
    ],
)
def test_a_wrong_input_is_refused(inputs, words):
    with pytest.raises(mv.ModelvizError, match=re.escape(words)):
        mv.check(net(lambda self, x, mode=None: self.a(x)), inputs)


def test_only_a_pytorch_module_takes_a_plain_value():
    result = cli("check", SAMPLES / "cnn.yaml", "--input", "image=3")
    assert result.exit_code == 2 and "is not a template" in result.stderr


def test_names_nest_to_any_depth_and_are_read_by_key_or_attribute():
    module = net(lambda self, targets, data: (self.a(targets[1]["boxes"]), data.x[: data.more.n], data["x"]))
    inputs = {
        "targets.1.boxes": "f32[n, 8]",
        "targets.0.boxes": "f32[1]",
        "data.x": "f32[5]",
        "data.more.n": 2,
    }
    assert gives(module, inputs) == "f32[n, 4], f32[2], f32[5]"


@pytest.mark.parametrize("inputs", [X, (X,), [X], "f32[2, 8]", ("f32[2, 8]",), (2, 8), X.numpy(), X.shape])
def test_one_input_by_position(inputs):
    assert gives(net(lambda self, x: self.a(x)), inputs) == gives(nn.Linear(8, 4), inputs) == "f32[2, 4]"


def test_several_inputs_by_position():
    assert gives(net(lambda self, x, n, mode: self.a(x)[:, : n + len(mode)]), (X, 1, "ab")) == "f32[2, 3]"
    assert gives(net(lambda self, *all: self.a(all[2])[: all[1]]), (torch.ones(1), 1, X)) == "f32[1, 4]"
    assert list(mv.check(SAMPLES / "cnn.yaml", "f32[5, 28, 28, 1]").outputs.values()) == ["f32[5, 10]"]


@dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    name: str = "a.png"

    def features(self):
        return self.x


Pair = namedtuple("Pair", "x y")


@pytest.mark.parametrize(
    ("batch", "read"),
    [
        (
            {"image": X, "paths": ["a", "b"], "id": "7"},
            lambda batch: batch["image"][: len(batch["paths"] * 2)],
        ),
        ([X, {"y": X}], lambda batch: batch[0] + batch[1]["y"]),
        (Pair(X, 1), lambda batch: batch.x * batch.y),
        (Frozen(X), lambda batch: batch.features()),
        (UserDict(ids=X), lambda batch: batch.data["ids"]),
    ],
)
def test_a_real_batch_keeps_its_types_and_is_left_alone(batch, read):
    module, before = net(lambda self, batch: self.a(read(batch))), repr(batch)
    assert gives(module, batch) == gives(module, (batch,)) == "f32[2, 4]"
    assert repr(batch) == before
    module.a = nn.Linear(9, 4)
    assert [d.code for d in mv.check(module, batch).diagnostics] == ["size-mismatch"]


def test_a_bound_method_is_a_model():
    module = net(lambda self, x: self.a(x))
    type(module).pooled = lambda self, x: self(x).mean(0)
    assert gives(module.pooled, X) == "f32[4]"


@pytest.mark.parametrize(
    ("layers", "guess"),
    [
        ([nn.Linear(8, 2), nn.BatchNorm1d(2)], "f32[batch, 8]"),
        ([nn.Linear(8, 2).half()], "f16[batch, 8]"),
        ([nn.Embedding(9, 4)], "i64[batch, seq]"),
        ([nn.Conv2d(3, 4, 3)], "f32[batch, 3, 224, 224]"),
        ([nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(4 * 26 * 26, 2)], "f32[batch, 1, 28, 28]"),
        ([nn.Conv1d(2, 4, 3)], "f32[batch, 2, 1024]"),
        ([nn.ConvTranspose2d(100, 4, 4)], "f32[batch, 100, 1, 1]"),
        ([nn.GRU(5, 4, batch_first=True)], "f32[batch, seq, 5]"),
    ],
)
def test_the_input_is_guessed_from_the_first_layers(layers, guess):
    [note] = mv.check(nn.Sequential(*layers)).diagnostics
    assert (note.severity, note.code) == ("note", "guessed-input") and note.message.endswith(guess)


def test_a_guess_fills_in_beside_plain_values_and_time_steps():
    module = net(lambda self, x, t, steps: self.a(x)[:, :steps] * t[:, None])
    assert gives(module, {"steps": "3"}, ["guessed-input"]) == "f32[batch, 3]"


def test_a_guess_that_fails_only_in_training_says_so():
    def forward(self, x, targets=None):
        assert targets is not None or not self.training, "training needs targets"
        return self.a(x)

    module = net(forward)
    with pytest.raises(mv.ModelvizError, match=r"(?s)training needs targets.*; that input fits in eval mode"):
        mv.check(module)
    assert module.training and module.a.training
    assert gives(module.eval(), notes=["guessed-input"]) == "f32[batch, 4]"


def test_a_guess_that_fails_does_not_blame_the_model():
    with pytest.raises(
        mv.ModelvizError,
        match=r"no guess fits: with input=f32\[batch, 8\], 1: .* must be 5.*; give input with --input NAME=TEMPLATE",
    ):
        mv.check(nn.Sequential(nn.Linear(8, 4), nn.Linear(5, 2)))

    def forward(self, x, sample: bool):
        return x

    with pytest.raises(mv.ModelvizError, match='--input "sample=False"'):
        mv.check(net(forward))


@pytest.mark.parametrize("example", [X, (X, 2), {"x": X, "n": 2}])
def test_example_input_array_comes_first(example):
    module = net(lambda self, x, n=2: self.a(x)[:, :n])
    module.example_input_array = example
    assert gives(module) == "f32[2, 2]"
    assert gives(module, {"n": "3"}) == "f32[2, 3]"
    module.a = nn.Linear(9, 4)
    assert not mv.check(module).ok


def test_jaxtyping_annotations_are_templates():
    jaxtyping = need_module("jaxtyping")

    def forward(
        self,
        x: jaxtyping.Float[torch.Tensor, "*batch seq width"],  # noqa: F722
        keep: jaxtyping.Bool[torch.Tensor, "batch seq heads"],  # noqa: F722
    ):
        return self.a(x) * keep

    module = net(forward)
    module.heads = 4
    assert gives(module) == "f32[batch, seq, 4]"
    assert gives(module, {"x": "f32[2, 3, 8]"}) == "f32[2, 3, 4]"
    module.heads = 5
    assert [d.code for d in mv.check(module).diagnostics] == ["broadcast"]


@pytest.mark.slow
def test_a_lightning_step():
    class Lit(need_module("lightning").LightningModule):
        def __init__(self, as_target):
            super().__init__()
            self.head, self.as_target, self.example_input_array = nn.Linear(8, 10), as_target, X

        def forward(self, x):
            return self.head(x)

        def training_step(self, batch, batch_idx):
            x, y = batch
            loss = F.cross_entropy(self(x), self.as_target(y))
            self.log("loss", loss)
            return loss

        def validation_step(self, batch, batch_idx):
            return self(batch[0]) * self.trainer.max_epochs

    given = {"batch.0": "f32[2, 8]", "batch.1": "i64[2]"}
    assert gives(Lit(torch.Tensor.long)) == "f32[2, 10]"
    assert gives(Lit(torch.Tensor.long).training_step, None, ["guessed-input"]) == "f32[]"
    wrong = Lit(torch.Tensor.float)
    assert [d.node for d in mv.check(wrong.training_step, given).diagnostics] == ["cross_entropy"]
    stopped = mv.check(wrong.validation_step, given)
    assert (stopped.ok, stopped.diagnostics, stopped.unchecked) == (False, [], ["forward"])
