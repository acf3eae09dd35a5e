"""`index` against NumPy, and the names of the later ops in files that already use them."""

import json
import random

import jsonschema
import numpy as np
import pytest

import modelviz as mv
from modelviz.graphlib.shapes import sizes
from support import cli, report_of_text


def indexed(at, template):
    return mv.check(mv.Model(mv.Index(at)(mv.Input("x", template))))


def random_entry(dice):
    def bound():
        return dice.choice([None, dice.randint(-8, 8)])

    span = slice(bound(), bound(), dice.choice([None, 1, 2, 3, -1, -2]))
    return dice.choice([span, span, span, dice.randint(-5, 5), None, ...])


def test_shapes_and_refusals_are_numpys():
    dice = random.Random(0)
    for _ in range(400):
        shape = [dice.randint(1, 6) for _ in range(dice.randint(0, 4))]
        at = tuple(random_entry(dice) for _ in range(dice.randint(1, 4)))
        report = indexed(at, f"f32{shape}")
        try:
            want = f"f32{list(np.empty(shape)[at].shape)}"
        except IndexError:
            assert not report.ok, (shape, at)
        else:
            assert (report.ok, str(*report.outputs.values())) == (True, want), (shape, at)


def test_a_named_size_gives_a_formula_that_holds_at_every_size():
    dice = random.Random(1)
    for _ in range(200):
        start, stop = (dice.choice([None, dice.randint(-8, 8)]) for _ in range(2))
        step = dice.choice([1, 2, 3, -1, -2])
        at = f"{start}:{stop}:{step}"
        report = report_of_text(f'inputs: {{x: "f32[n]"}}\nlayers: [{{op: index, at: "{at}"}}]')
        (size,) = report.outputs[0].tensor.shape
        for n in range(4, 30):
            assert sizes.substitute(size, {"n": n}) == len(range(n)[start:stop:step]), (at, size, n)


@pytest.mark.parametrize(
    ("at", "want"),
    [
        (":, :, 0", "f32[batch, seq]"),
        ("[:, -1]", "f32[batch, 64]"),
        ("..., :half", "f32[batch, seq, 32]"),
        (":, :seq//2, None", "f32[batch, seq//2, 1, 64]"),
        (":, 1:-1, min(half, 8):", "f32[batch, seq - 2, 56]"),
        (":, :128", "f32[batch, min(seq, 128), 64]"),
        (":, seq", "index-range"),
        ("..., 64", "index-range"),
        (":, :, :, 0", "rank"),
        (":, :wide", "unknown-name"),
        ("..., ...", "bad-option"),
        ("::0", "bad-option"),
        (":, [0, 1]", "bad-option"),
        (":,, 0", "bad-option"),
    ],
)
def test_text_in_a_model_file(at, want):
    model = {
        "vars": {"half": 32},
        "inputs": {"x": "f32[batch, seq, 64]"},
        "layers": [{"op": "index", "at": at}],
    }
    report = report_of_text(json.dumps(model))
    assert ([found.code for found in report.diagnostics] or [str(report.outputs[0].tensor)]) == [want]


def test_the_last_axes_are_known_where_the_rank_is_not():
    assert str(*indexed("..., None, :8", "f32[..., 64]").outputs.values()) == "f32[..., 1, 8]"


def test_a_var_or_a_block_wins_over_a_later_op():
    model = {
        "vars": {"normalize": "layer_norm", "index": 1},
        "inputs": {"x": "f32[2, 8]"},
        "blocks": {"roll": {"vars": {"width": 1}, "layers": [{"op": "dense", "units": "width"}]}},
        "layers": ["normalize", {"op": "roll", "width": 3}, {"op": "index", "at": "index"}],
    }
    report = report_of_text(json.dumps(model))
    assert (report.ok, report.parameters, str(report.outputs[0].tensor)) == (True, 16 + 27, "f32[3]")
    jsonschema.validate(model, json.loads(cli("schema").stdout))


def test_noise_with_a_shape_takes_no_input():
    layers = [
        {"name": "z", "op": "random_normal", "shape": ["n", 4]},
        {"op": "add", "inputs": ["a", "b", "z"]},
    ]
    report = report_of_text(json.dumps({"inputs": {"a": "f32[n, 4]", "b": "f32[n, 4]"}, "layers": layers}))
    assert (report.diagnostics, report.nodes["z"].node.inputs) == ([], ())
