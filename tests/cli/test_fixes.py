"""Fixes as edits: in the reports, under --fix and under --diff."""

import codecs
import copy
import json
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml
from engine.test_planted_faults import MODELS, layers_of, wrong_input, wrong_layer

import modelviz as mv
from support import SAMPLES, cli, need_module, need_program, report_of_text

TYPOS = """\
# Größe 😀
inputs:
  ids: f32[4, 8]   # tokens
layers:
  - {op: embedding, vocab_size: 9, embedding_size: 2}  # table
  - op: dense
    untis: 3
  - {label: "é😀", op: rleu}
"""
MENDED = TYPOS.replace("f32", "u32").replace("untis", "units").replace("rleu", "relu")


def faults(*arguments):
    return json.loads(cli("check", "--format", "json", *arguments).stdout)["models"][0]["diagnostics"]


def applied(fix):
    """The file's text after the fix, worked out as another program would from the report."""
    (file,) = {edit["file"] for edit in fix["edits"]}
    text = Path(file).read_bytes().decode("utf-8-sig")
    starts = [0, *(match.end() for match in re.finditer("\n", text))]
    for edit in sorted(fix["edits"], key=lambda edit: (edit["line"], edit["column"]), reverse=True):
        start, end = (starts[edit[f"{at}line"] - 1] + edit[f"{at}column"] - 1 for at in ("", "end_"))
        text = text[:start] + edit["text"] + text[end:]
    return text


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "mark, encoding",
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_fix_keeps_all_else(write, ending, mark, encoding):
    file = Path("m.yaml")
    file.write_bytes(before := mark + TYPOS.replace("\n", ending).encode(encoding))
    for flags in [], ["--format", "json"], ["--format", "sarif"], ["--diff"], ["--fix", "--diff"]:
        assert cli("check", *flags).exit_code == 1
        assert file.read_bytes() == before
    result = cli("check", "--fix")
    assert file.read_bytes() == mark + MENDED.replace("\n", ending).encode(encoding)
    assert result.exit_code == 0
    assert "fixed m.yaml:7: change 'untis' to 'units'" in result.stderr


@pytest.mark.parametrize("spell", [str, str.rstrip, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_git_applies_the_diff(write, spell):
    file = Path("a model.yaml")
    file.write_bytes(spell(TYPOS).encode())
    result = cli("check", "--diff")
    assert "untis" in result.stderr
    subprocess.run(
        [need_program("git"), "apply", "--whitespace=nowarn"], input=result.stdout_bytes, check=True
    )
    assert file.read_bytes() == spell(MENDED).encode()


def test_a_read_only_file_is_left_alone(write):
    Path(write("m.yaml", TYPOS)).chmod(0o444)
    result = cli("check", "--fix")
    assert (result.exit_code, Path("m.yaml").read_text("utf-8")) == (2, TYPOS)
    assert "read-only" in result.stderr


def test_an_ignored_code_is_not_fixed(write):
    write("m.yaml", TYPOS)
    cli("check", "--fix", "--ignore", "index-dtype")
    assert Path("m.yaml").read_text("utf-8") == MENDED.replace("u32", "f32")


X = "inputs:\n  x: f32[4, 8]\nlayers:\n"
UNSAFE = {
    "a size": (
        X + "  - op: dense\n    units: 7  # wide\n  - {op: add, inputs: [x, dense_0]}\n",
        ("units: 7", "units: 8"),
    ),
    "a new key, under a comment": (
        "inputs:\n  x: f32[1, 8, 8, 4]\nlayers:\n  - op: conv\n    filters: 4\n    kernel_size: 3  # odd\n"
        "  - {op: add, inputs: [x, conv_0]}\n",
        ("# odd\n", "# odd\n    padding: 1\n"),
    ),
    "a new layer": (
        "inputs:\n  x: f32[4, 3, 2]\nlayers:\n  # the head\n  - {op: dense, units: 2, in_features: 6}\n",
        ("# the head\n", "# the head\n  - flatten\n"),
    ),
    "a reference to a numbered layer": (
        X + "  - relu\n  - {op: add, inputs: [x, relu_1]}\n",
        ("relu_1", "relu_0"),
    ),
    "another library's op": (X + "  - {op: fc, units: 2}\n", ("fc", "dense")),
    "indices that are also numbers": (
        X + "  - {op: embedding, vocab_size: 9, embedding_size: 2}\n  - {op: exp, inputs: x}\n"
        "outputs: [embedding_0, exp_0]\n",
        ("f32", "u32"),
    ),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_a_change_of_meaning_is_only_offered(write, name):
    text, (old, new) = UNSAFE[name]
    write("m.yaml", text)
    (fault,) = faults()
    assert not any(fix["safe"] for fix in fault["fixes"])
    assert applied(fault["fixes"][0]) == text.replace(old, new)
    assert cli("check", "--fix").exit_code == 1
    assert Path("m.yaml").read_text() == text


def test_a_respelling_that_adds_a_fault_is_not_offered(write):
    write("m.yaml", X + "  - {op: dense, units: 2, untis: 3}\n")
    assert [fault["fixes"] for fault in faults()] == [[]]


def test_an_input_from_the_command_line_is_not_fixed_in_the_file(write):
    write("m.yaml", MENDED)
    assert [fault["fixes"] for fault in faults("--input", "ids=f32[4, 8]")] == [[]]


def test_sarif_and_python_have_the_same_fixes(write):
    write("m.yaml", TYPOS)
    found = faults()
    assert mv.check("m.yaml").to_dict()["diagnostics"] == found
    results = json.loads(cli("check", "--format", "sarif").stdout)["runs"][0]["results"]
    (change,) = next(each for each in results if "untis" in each["message"]["text"])["fixes"][0][
        "artifactChanges"
    ]
    region = {"startLine": 7, "startColumn": 5, "endLine": 7, "endColumn": 10}
    assert change == {
        "artifactLocation": {"uri": "m.yaml"},
        "replacements": [{"deletedRegion": region, "insertedContent": {"text": "units"}}],
    }


LAYOUTS = {
    "m.json": lambda model: json.dumps(model, indent=1),
    "block.yaml": lambda model: yaml.safe_dump(model, sort_keys=False).replace("\n", "  # é\r\n"),
    "flow.yaml": lambda model: yaml.safe_dump(model, sort_keys=False, default_flow_style=None, width=200),
}


def counted(found):
    return Counter((each["severity"], each["code"]) for each in found if each["severity"] != "note")


@pytest.mark.slow
def test_each_fix_of_a_planted_fault_removes_it_and_adds_none(write):
    """The warnings that a sample has of its own may come back."""
    dice, kinds = random.Random(0), Counter()
    while kinds.total() < 70:
        model = copy.deepcopy(MODELS[dice.choice(list(MODELS))])
        list(layers_of(model))
        own = counted(each._asdict() for each in report_of_text(json.dumps(model)).diagnostics)
        if dice.random() < 0.3:
            wrong_input(model, dice)
            model["inputs"] |= model.pop("x-inputs")
        else:
            wrong_layer(model, dice)
        file = dice.choice(list(LAYOUTS))
        Path(file).write_bytes((text := LAYOUTS[file](model)).encode())
        before = faults(file)
        for fault, fix, mended in [(each, fix, applied(fix)) for each in before for fix in each["fixes"]]:
            Path(file).write_bytes(mended.encode())
            assert counted(faults(file)) <= (counted(before) - counted([fault])) | own, (text, fix)
            assert mended.count("#") == text.count("#")
            assert file != "m.json" or json.loads(mended)
            kinds[fault["code"]] += 1
    assert len(kinds) >= 5, kinds


def test_the_sample(write):
    write("m.yaml", (SAMPLES / "broken/float-indices.yaml").read_text())
    assert cli("check", "--fix").exit_code == 0
    assert "sequence: u32[4, 8]" in Path("m.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "layer, copies, mended",
    [
        ("nn.Linear(\n            2 * 5, 4).float()", 1, "nn.Linear(\n            4, 4).float()"),
        (
            "nn.Linear(out_features=len('éé😀😀'), in_features=9)",
            2,
            "nn.Linear(out_features=len('éé😀😀'), in_features=4)",
        ),
        ("nn.Linear(WIDTH, 4)", 1, None),
        ("nn.Linear(9, 9)", 2, None),
    ],
)
def test_a_literal_of_a_constructor_in_an_imported_module(write, layer, copies, mended):
    need_module("torch")
    parts = f"from torch import nn\nWIDTH = 9\ndef block():\n    return nn.Sequential(nn.Tanh(), {layer})\n"
    write("parts.py", parts)
    write("net.py", f"from parts import *\nmodel = nn.Sequential(*(block() for _ in range({copies})))\n")
    arguments = "net.py", "--input", "x=f32[2, 4]"
    fixes = [fix for fault in faults(*arguments) for fix in fault["fixes"]]
    assert (
        [(fix["safe"], applied(fix)) for fix in fixes] == [(False, parts.replace(layer, mended))]
        if mended
        else not fixes
    )
    assert cli("check", "--fix", *arguments).exit_code == 1
    assert Path("parts.py").read_text("utf-8") == parts
    for fix in fixes:
        write("parts.py", applied(fix))
        assert faults(*arguments) == []
