"""`modelviz diff`: the fewest changes that explain two models."""

import json
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from modelviz.graphlib.analysis.diff import alignment
from modelviz.graphlib.analysis.diff.alignment import Items, align
from modelviz.graphlib.analysis.diff.changes import compare
from modelviz.graphlib.analysis.diff.rows import rows_of
from support import ROOT, SAMPLES, cli, need_program, report_of, report_of_text

GPT2 = (SAMPLES / "gpt2.yaml").read_text(encoding="utf-8")
DENSE = "{op: dense, units: 8}"


def model(*layers, top=""):
    return f"{top}\ninputs:\n  x: f32[4, 8]\nlayers:\n" + "".join(f"  - {layer}\n" for layer in layers)


def rows(old, new):
    found = rows_of(compare(report_of_text(old), report_of_text(new)))
    return [(row.status, row.name, *(": ".join(edit) for edit in row.edits)) for row in found]


@pytest.mark.parametrize("sample", sorted(SAMPLES.rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_model_equals_itself(sample):
    diff = compare(report_of(sample), report_of(sample))
    assert (diff.changes, diff.edits) == ([], [])


def test_one_insertion_anywhere_is_one_change_though_names_renumber():
    chance = random.Random(0)
    choices = [DENSE, "{op: dense, units: 8, use_bias: false}", "relu", "layer_norm", "dropout"]
    for _ in range(300):
        layers = chance.choices(choices, k=chance.randint(1, 12))
        at = chance.randint(0, len(layers))
        old, new = model(*layers), model(*layers[:at], chance.choice(choices), *layers[at:])
        for a, b, status in (old, new, "added"), (new, old, "removed"):
            diff = compare(report_of_text(a), report_of_text(b))
            assert ([change.status for change in diff.changes], diff.edits) == ([status], []), (a, b)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            [DENSE, "relu", "{op: dense, units: 2}"],
            ["{op: dense, units: 16}", "relu", DENSE, "relu", "{op: dense, units: 2}"],
            [("added", "dense_0"), ("added", "relu_0"), ("changed", "dense_1")],
        ),
        (
            [DENSE],
            ["{op: dense, units: 8, use_bias: false}"],
            [("changed", "dense_0", "use_bias: true: false")],
        ),
        ([DENSE], ["{op: dense, units: 8, use_bias: true}"], []),
        (
            [DENSE],
            ["{op: dense, units: 8, trainable: false}"],
            [("changed", "dense_0", "trainable: true: false")],
        ),
        ([DENSE, "relu"], [DENSE, "tanh"], [("removed", "relu_0"), ("added", "tanh_0")]),
        (["{name: a, op: relu}"], ["{name: a, op: tanh}"], [("changed", "a", "op: relu: tanh")]),
        (["{name: a, op: relu}", DENSE], ["{name: b, op: relu}", DENSE], [("changed", "b", "name: a: b")]),
        (
            ["{op: multiply, inputs: [x, 0.5]}"],
            ["{op: multiply, inputs: [x, 0.25]}"],
            [("changed", "multiply_0", "inputs: [x, 0.5]: [x, 0.25]")],
        ),
        (
            ["{name: a, op: relu}", "{name: b, op: tanh}", "{op: add, inputs: [x, b]}"],
            ["{name: a, op: relu}", "{name: b, op: tanh}", "{op: add, inputs: [a, b]}"],
            [("changed", "add_0", "inputs: [x, b]: [a, b]")],
        ),
        (
            ["{name: a, op: relu}", "{op: dense, units: 8, inputs: x}", "{op: dense, units: 8, inputs: a}"],
            ["{name: a, op: relu}", "{op: dense, units: 8, inputs: a}", "{op: dense, units: 8, inputs: x}"],
            [],
        ),
        (
            ["{name: a, op: relu}", DENSE],
            ["{name: a, op: relu}", "{name: p, op: param, shape: [8]}", "{op: add, inputs: [p, a]}", DENSE],
            [("added", "p"), ("added", "add_0")],
        ),
        (
            ["{name: a, op: dense, units: 8}", DENSE],
            ["{name: a, op: dense, units: 8}", "{op: dense, units: 8, shares: a}"],
            [("changed", "dense_0", "shares: nothing: a")],
        ),
        ([DENSE], ["{op: dense, units: 8, repeat: 3}"], [("added", "dense_0/{1..2}", "repeat: 1: 3")]),
        (["{op: relu, repeat: 3}"], ["relu"], [("removed", "relu_0/{1..2}", "repeat: 3: 1")]),
        (
            ["{name: a, op: relu, repeat: 3}"],
            ["{name: b, op: relu, repeat: 3}"],
            [("changed", "b", "name: a: b")],
        ),
    ],
)
def test_what_is_reported(old, new, expected):
    assert rows(model(*old), model(*new)) == expected


def test_layers_that_move_into_a_block_are_the_same_layers():
    block = f"blocks:\n  mlp:\n    inputs: [x]\n    layers: [{DENSE}, relu]"
    assert rows(model(DENSE, "relu"), model("mlp", top=block)) == [
        ("changed", "mlp_0/dense_0", "name: dense_0: mlp_0/dense_0"),
        ("changed", "mlp_0/relu_0", "name: relu_0: mlp_0/relu_0"),
    ]


def test_another_choice_of_outputs_is_a_change():
    layers = "{name: a, op: relu}", "{name: b, op: tanh}"
    diff = compare(report_of_text(model(*layers)), report_of_text(model(*layers, top="outputs: [a]")))
    assert (diff.changes, diff.edits) == ([], [("outputs", "[b]", "[a]")])


def deeper():
    return GPT2.replace("depth: 12", "depth: 24").replace("      - gelu\n", "      - gelu\n      - dropout\n")


def test_repeats_are_summarised():
    assert rows(GPT2, deeper()) == [
        ("added", "decoder/{0..11}/mlp/dropout_0"),
        ("added", "decoder/{12..23}", "repeat: 12: 24"),
    ]


@pytest.mark.parametrize("other", ["llama-7b.yaml", "vit.yaml", "resnet50.yaml"])
def test_the_rows_account_for_every_parameter(other):
    old, new = report_of(SAMPLES / "gpt2.yaml"), report_of(SAMPLES / other)
    gains = [row.parameters[1] - row.parameters[0] for row in rows_of(compare(old, new))]
    assert sum(gains) == new.parameters - old.parameters


def edits_in(pairs, old, new):
    changed = sum(old.keys[a] != new.keys[b] for a, b in pairs)
    return len(old.keys) + len(new.keys) - 2 * len(pairs) + changed


def fewest_edits(old, new):
    row = list(range(len(new.keys) + 1))
    for a, key in enumerate(old.keys):
        above, row = row, [a + 1]
        for b, other in enumerate(new.keys):
            change = 0 if key == other else 1 if old.kinds[a] == new.kinds[b] else 2
            row.append(min(above[b] + change, above[b + 1] + 1, row[b] + 1))
    return row[-1]


def items(keys):
    return Items(keys, [key // 2 for key in keys])


def test_an_alignment_has_the_fewest_edits():
    chance = random.Random(1)
    for _ in range(1000):
        old, new = (items(chance.choices(range(6), k=chance.randint(0, 14))) for _ in "ab")
        pairs = align(old, new)
        assert all(old.kinds[a] == new.kinds[b] for a, b in pairs)
        assert all(a < c and b < d for (a, b), (c, d) in zip(pairs, pairs[1:]))
        assert edits_in(pairs, old, new) == fewest_edits(old, new)


def test_the_work_of_an_alignment_grows_no_faster_than_its_length(monkeypatch):
    steps, slide = [], alignment._slide
    monkeypatch.setattr(alignment, "_slide", lambda *arguments: steps.append(1) or slide(*arguments))
    monkeypatch.setattr(alignment, "_FIRST_REACH", 20)
    counts = []
    for length in 500, 5000:
        steps.clear()
        assert len(align(items([0, 2] * length), items([1, 2] * length))) == 2 * length
        counts.append(len(steps))
    assert counts[1] < 11 * counts[0]


@pytest.fixture
def pair(write):
    head = "{name: head, op: dense, units: %d}"
    return write("old.yaml", model(DENSE, "relu", head % 2)), write(
        "new.yaml", model(DENSE, "dropout", head % 4)
    )


def test_the_text(pair):
    result = cli("diff", *pair)
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "old: old.yaml",
        "new: new.yaml",
        "",
        "- relu_0     relu     f32[4, 8]",
        "+ dropout_0  dropout  f32[4, 8]",
        "~ head       dense    f32[4, 2] -> f32[4, 4]  +18 parameters",
        "      units: 2 -> 4",
        "",
        "1 layer added, 1 removed, 1 changed",
        "parameters: 90 -> 108 (+18, +20.0%)",
        "gives: f32[4, 2] -> f32[4, 4]",
    ]


def test_the_markdown(pair):
    assert cli("diff", *pair, "-o", "diff.md").stdout == ""
    last = Path("diff.md").read_text(encoding="utf-8").splitlines()[-1]
    assert last == "| changed | `head` | `dense` | `f32[4, 2]` → `f32[4, 4]` | `+18` | `units`: `2` → `4` |"


def test_long_markdown_fits_a_comment(write):
    for name, units in ("old.json", 8), ("new.json", 9):
        write(
            name,
            json.dumps({"inputs": {"x": "f32[4, 8]"}, "layers": [{"op": "dense", "units": units}] * 1000}),
        )
    markdown = cli("diff", "old.json", "new.json", "--format", "markdown").stdout
    assert len(markdown) < 65_536
    assert f"And {1000 - markdown.count('| changed |')} more rows" in markdown


def test_a_model_with_errors_is_compared_and_a_malformed_one_is_not(models):
    result = cli("diff", "good.yaml", "bad.yaml")
    assert (result.exit_code, "error[index-dtype]" in result.stderr) == (1, True)
    assert "check: no errors -> 1 error" in result.stdout
    assert cli("diff", "good.yaml", "bad.yaml", "--exit-zero").exit_code == 0
    result = cli("diff", "good.yaml", "malformed.yaml", "--exit-zero")
    assert (result.exit_code, result.stdout) == (1, "")


def test_a_var_that_only_one_model_has_can_be_set(write):
    write("old.yaml", model(DENSE)), write("new.yaml", model("{op: dense, units: w}", top="vars: {w: 3}"))
    assert "no changes" in cli("diff", "old.yaml", "new.yaml", "--set", "w=8").stdout
    assert cli("diff", "old.yaml", "new.yaml", "--set", "v=8").exit_code == 2


@pytest.mark.parametrize("output", ["old.yaml", "./new.yaml", "diff.html"])
def test_some_outputs_are_refused(output, pair):
    before = [Path(name).read_bytes() for name in pair]
    assert cli("diff", *pair, "-o", output).exit_code == 2
    assert [Path(name).read_bytes() for name in pair] == before


def test_the_example_in_the_docs(write):
    page = ROOT / "docs/diff.md"
    text = page.read_text(encoding="utf-8")
    edit, command, shown = re.search(r"```console\n\$ (.*)\n\$ modelviz (.*)\n((?s:.*?))```", text).groups()
    write("samples/gpt2.yaml", GPT2)
    subprocess.run([need_program("sh"), "-c", edit], check=True)
    printed = cli(*command.split()).stdout
    if os.environ.get("MODELVIZ_UPDATE"):
        page.write_text(text.replace(shown, printed), encoding="utf-8")
    else:
        assert printed == shown, "docs/diff.md is stale; run MODELVIZ_UPDATE=1 pytest tests/diff"
