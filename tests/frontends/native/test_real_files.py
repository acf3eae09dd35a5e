"""Files as people type and save them read like the clean file, or get a message that names the cause."""

import json

import pytest
import yaml

import modelviz as mv
from support import cli, findings, gives, report_of_text

CLEAN = """\
name: net
inputs:
  x: f32[batch, 28, 28, 1]
layers:
  - name: a
    op: conv
    filters: 1000
    kernel_size: [3, 3]
    use_bias: false
  - {name: b, op: batch_norm, inputs: a, epsilon: 0.00001}
  - {name: c, op: relu, inputs: b}
"""


def entry(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return {**mv.check(path).to_dict(), "path": None, "target": None}


LINES = CLEAN.splitlines(keepends=True)
VARIANTS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "document markers": f"---\n{CLEAN}...\n",
    "an empty last document": f"{CLEAN}---\n",
    "anchors and merges": "base: &conv {op: conv, filters: 5}\n" + CLEAN.replace("op: conv", "<<: *conv"),
    "letter case": CLEAN.replace("f32", "Float32").replace("batch_norm", "BatchNorm").replace("relu", "ReLU"),
    "exponent": CLEAN.replace("0.00001", "1e-5").replace("1000", "1e3"),
    "underscores": CLEAN.replace("1000", "1_000"),
    "leading zero": CLEAN.replace("1000", "01000"),
    "quoted": CLEAN.replace("1000", '"1000"').replace("false", "'False'"),
    "no for false": CLEAN.replace("false", "no"),
    "tuple": CLEAN.replace("[3, 3]", "(3, 3)"),
    "dumped tuple": CLEAN.replace("[3, 3]", "!!python/tuple [3, 3]"),
    "long form": CLEAN.replace("f32[batch, 28, 28, 1]", "{shape: [batch, 28, 28, 1], dtype: float32}"),
    "bare list": CLEAN.replace("f32[", "["),
    "out of order": "".join([*LINES[:9], LINES[10], LINES[9]]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_reads_like_the_clean_file(tmp_path, variant):
    clean = entry(tmp_path / "m.yaml", CLEAN)
    assert clean["outputs"][0]["shape"] == ["batch", 26, 26, 1000]
    assert entry(tmp_path / "m.yaml", VARIANTS[variant]) == clean


@pytest.mark.parametrize("options", [{}, {"indent": "\t"}, {"separators": (",", ":")}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_like_yaml(tmp_path, options, encoding):
    text = CLEAN.replace("name: net", "name: 模型😀")
    data = json.dumps(yaml.safe_load(text), **options).encode(encoding)
    assert entry(tmp_path / "m.json", data) == entry(tmp_path / "m.yaml", text)


@pytest.mark.parametrize("name", ["no", "on", "1", "模型", "слой.1", "a b", "null"])
def test_any_name_can_be_referred_to(name):
    written = f'"{name}"' if name == "null" else name
    text = f'inputs: {{x: [4]}}\nlayers: [{{name: {written}, op: sum}}, relu, {{op: abs, inputs: "{name}"}}]'
    report = report_of_text(text)
    assert (findings(report), report.nodes["abs_0"].edges[0].source) == ([], name)


@pytest.mark.parametrize(
    "spelling", ["f32[?, 8]", "f32[None, 8]", "[null, 8]", "[-1, 8]", "[?, 8]", "{shape: [?, 8]}", "(nil, 8)"]
)
def test_any_size(spelling):
    assert gives(report_of_text(f"inputs:\n  x: {spelling}\nlayers: [relu]")) == ["f32[?, 8]"]


START = "inputs:\n  x: f32[4, 8]\nlayers:\n"


@pytest.mark.parametrize(
    ("text", "code", "line", "words"),
    [
        ("", "bad-structure", 1, "empty"),
        ("# nothing\n", "bad-structure", 1, "empty"),
        ("- relu\n", "bad-structure", 1, "not a map"),
        ("inputs: {x: f32[4, 8]}\nlayers: [relu]\n", "syntax", 1, 'write "f32[4, 8]"'),
        (START + "  - {op: relu, expect: f32[4, 8]}\n", "syntax", 4, "needs quotes"),
        (START + "  - {op: conv, kernel_size: (3, 3)}\n", "syntax", 4, "[3, 3]"),
        (f"```yaml\n{START}  - relu\n```\n", "syntax", 1, "code fence"),
        ('// note\n{\n  "layers": ["relu"]\n}\n', "syntax", 1, "comment"),
        ("name:\xa0mine\n" + START + "  - relu\n", "syntax", 1, "no-break space"),
        (START + "  - ｒｅｌｕ\n", "unknown-op", 4, "'relu'"),
        (START + "\t- relu\n", "syntax", 4, "tabs"),
        (START + "  - op: dense\n\tunits: 3\n", "syntax", 5, "tabs"),
        (START + "  - {op: dense, units: 3\n  - relu\n", "syntax", 4, "never closed"),
        (START + "  - op: dense\n     units: 3\n", "syntax", 5, "not valid YAML"),
        (START + "  - relu\n---\n" + START, "syntax", 6, "more than one"),
        (START + "  - !include other.yaml\n", "syntax", 4, "!include"),
        (START + "  - *missing\n", "syntax", 4, "anchor"),
        ((START + "  - {name: café, op: relu}\n").encode("latin-1"), "encoding", 4, "UTF-8"),
        ("version: 2\n" + START, "version", 1, "upgrade"),
        (START + "  - op: dense\n    units: 3\n    units: 4\n", "duplicate-key", 6, "line 5"),
        (START + "  - {name: a, op: relu}\n  - {name: a, op: relu}\n", "duplicate-name", 5, "line 4"),
        (START + "  - {name: x, op: relu}\n", "duplicate-name", 4, "line 2"),
        (START.replace("layers", "layer") + "  - relu\n", "unknown-key", 3, "'layers'"),
        (START + "  - rleu\n", "unknown-op", 4, "'relu'"),
        (START + "  - {op: Conv2d, filters: 3}\n", "unknown-op", 4, "called 'conv'"),
        (START + "  - {op: cat, dim: 1}\n", "unknown-op", 4, "called 'concatenate'"),
        (START + "  - dense: {units: 3}\n", "bad-structure", 4, "op: dense"),
        (START + "  - op: dense\n    unit: 3\n", "unknown-option", 5, "'units'"),
        (START + "  - {op: dense, units:3}\n", "unknown-option", 4, "space after the colon"),
        (START + "  - dense\n", "missing-option", 4, "units"),
        (START + "  - {op: dense, units: 2.5}\n", "bad-option", 4, "whole number"),
        (START + "  - {op: dropout, rate: 20}\n", "bad-option", 4, "0.2"),
        (
            "vars: {d_model: 8}\n" + START + "  - op: dense\n    units: d_modle\n",
            "unknown-name",
            6,
            "'d_model'",
        ),
        (
            START + "  - {name: first, op: relu}\n  - {op: relu, inputs: frist}\n",
            "unknown-reference",
            5,
            "'first'",
        ),
        (
            START + "  - {name: k, op: top_k}\n  - {op: abs, inputs: k.index}\n",
            "unknown-reference",
            5,
            "'indices'",
        ),
        (START + "  - relu\noutputs: [relu0]\n", "unknown-reference", 5, "'relu_0'"),
        (START + "  - {name: a, op: relu, inputs: b}\n  - {name: b, op: relu}\n", "cycle", 4, "a -> b -> a"),
        ("vars: {a: b, b: a}\n" + START + "  - relu\n", "cycle", 1, "itself"),
        (START + "  - add\n", "input-count", 4, "at least 2"),
        (START.replace("f32", "flaot32") + "  - relu\n", "bad-template", 2, "'float32'"),
        ("framework: jax\n" + START + "  - relu\n", "bad-option", 1, "torch"),
    ],
)
def test_a_malformed_file_gets_one_error_with_its_line_and_cause(tmp_path, text, code, line, words):
    (error,) = entry(tmp_path / "m.yaml", text)["diagnostics"]
    assert (error["code"], error["line"]) == (code, line)
    assert words in f"{error['message']} {error['help']}"
    assert cli("check", tmp_path / "m.yaml").exit_code == 1


def test_a_missing_file_gets_its_near_match(tmp_path):
    (tmp_path / "model.yaml").touch()
    result = cli("summary", tmp_path / "modle.yaml")
    assert result.exit_code == 2
    assert "did you mean 'model.yaml'" in result.stderr


@pytest.mark.parametrize("character", "\x85\u2028\u2029")
def test_a_pasted_separator_ends_no_line(tmp_path, character):
    text = CLEAN.replace("name: net", f'name: "a{character}b"  # c{character}d').replace("relu", "rellu")
    (tmp_path / "net.yaml").write_bytes(text.encode())
    report = mv.check(tmp_path / "net.yaml")
    assert [found.line for found in report.diagnostics] == [len(LINES)]
    assert report.to_dict()["name"].replace(character, " ") == "a b"


@pytest.mark.parametrize("key", ["x:", "filters:", "inputs: a, epsilon:"])
def test_a_no_break_space_after_a_key_is_named(tmp_path, key):
    (tmp_path / "net.yaml").write_bytes(CLEAN.replace(f"{key} ", f"{key}\xa0").encode())
    [found] = mv.check(tmp_path / "net.yaml").diagnostics
    assert "no-break space" in found.message


def test_a_librarys_config_with_a_trailing_comma_is_no_model_file(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert",}')
    [found] = mv.check(tmp_path / "config.json").diagnostics
    assert (found.code, found.line) == ("syntax", 1) and "not valid JSON" in found.message
