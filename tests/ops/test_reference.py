"""What is derived from the op classes: their examples, the reference and the schema."""

import html
import json

import jsonschema
import pytest
import yaml

import modelviz as mv
from modelviz.graphlib.catalog import ops
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.policies import POLICIES
from support import ROOT, SAMPLES, cli, report_of_text


def test_the_reference_page_is_fresh():
    assert (ROOT / "docs/ops.md").read_text() == cli("ops", "--format", "markdown").stdout, "run: make docs"


def test_every_op_is_listed_and_its_example_works_in_a_model_file():
    assert sorted(kind for kinds in ops.by_family().values() for kind in kinds) == sorted(OPS)
    for cls in OPS.values():
        entry = ops.entry(cls)
        inputs = json.dumps({f"x{slot}": template for slot, template in enumerate(entry.takes)})
        report = report_of_text(f"inputs: {inputs}\nlayers: [{entry.layer}]")
        assert (report.ok, report.unchecked) == (True, []), entry
        assert str(report.outputs[0].tensor) in entry.gives
        assert entry.about
        assert all(field.doc for field in entry.options)


def test_no_family_rule_has_the_name_of_an_op():
    """A policy looks an op up by its own name first, so such an op would get the other family's rule."""
    families = {cls.dtype_rule for cls in OPS.values()}
    assert not families & set(OPS)
    assert all(families <= set(policy.rules) for policy in POLICIES.values())


def test_one_op_is_shown_or_a_near_one_named():
    assert "feature_group_size" in cli("ops", "conv").stdout
    result = cli("ops", "conv2d")
    assert (result.exit_code, "'conv'" in result.stderr) == (2, True)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("*.yaml")), ids=lambda path: path.name)
def test_the_schema_accepts_a_sample(validator, path):
    validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "layer", [{"op": "dense"}, {"op": "dense", "units": 3, "unit": 3}, {"op": "dense", "units": []}]
)
def test_the_schema_refuses_a_wrong_layer(validator, layer):
    assert not validator.is_valid({"layers": [layer]})


def test_the_summary_counts_what_torchvision_publishes():
    text = cli("summary", SAMPLES / "resnet50.yaml", "--input", "image=f32[1, 3, 224, 224]").stdout
    figures = dict(line.strip().split("  ", 1) for line in text.splitlines()[-5:])
    assert {label: figure.strip() for label, figure in figures.items()} == {
        "Trainable parameters": "25,557,032",
        "Non-trainable": "53,120",
        "Parameter memory": "97.7 MiB",
        "Activation memory": "143.3 MiB",
        "Multiply-adds": "4.09 G a sample (4,089,184,256 in all)",
    }


def test_the_summary_is_symbolic_and_shows_a_repeat_once():
    text = cli("summary", SAMPLES / "gpt2.yaml").stdout
    assert (text.count("decoder × 12"), text.count("gelu_0")) == (1, 1)
    assert "768*seq*(24*seq + 160,849) a sample" in text


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_name_stays_text_in_the_summary(tmp_path, form):
    layers = [{"name": "[red]a|b\n<i>\x1b[2J", "op": "relu"}]
    (tmp_path / "m.json").write_text(json.dumps({"inputs": {"x": [1]}, "layers": layers}))
    text = cli("summary", tmp_path / "m.json", "--format", form).stdout
    literal = r"[red]a|b\n<i>\x1b[2J"
    assert literal in (text if form == "text" else html.unescape(text))
    assert form == "text" or not any(mark in text for mark in ("a|b", "<i>", "[red]"))
    assert mv.check(tmp_path / "m.json").ok
