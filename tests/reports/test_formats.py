"""The reports for CI, read by other projects' parsers. Users' text stays text in each."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from modelviz.render.reports import github
from support import cli, need_module, need_npm

NAMES = [
    "a\n::error::b\r::warning::c",
    "]]></failure><x y='&amp;\x00\uffff",
    "[red]a[/red] [link](b) {0} \x1b[31m",
    "##[error]a%0A\u2028::error::b",
    "```\n# a | b <img> @c",
]

# The rule that fetches each URL in a log, to see that it answers.
OFFLINE = """<?xml version="1.0" encoding="utf-8"?>
<Properties>
  <Properties Key="SARIF2006.UrisShouldBeReachable.Options">
    <Property Key="RuleEnabled" Value="Disabled" Type="Driver.RuleEnabledState" />
  </Properties>
</Properties>
"""


def named(write, name, file="named.json"):
    """A model with one error, in which the model, the layer and the origin all have the name."""
    layer = {"name": name, "op": "embedding", "vocab_size": 9, "embedding_size": 2}
    return write(file, json.dumps({"name": name, "inputs": {f"{name}x": "f32[4]"}, "layers": [layer]}))


def commands(log):
    """What GitHub's runner would act on: a line that starts with ::, or else has ##[ anywhere."""
    found = []
    for line in log.splitlines():
        if match := re.match(r"\s*::(\w+) ?(.*?)::(.*)", line):
            properties = dict(each.split("=", 1) for each in match[2].split(",") if each)
            found.append(
                (match[1], {key: unquote(value) for key, value in properties.items()}, unquote(match[3]))
            )
        elif "##[" in line:
            found.append(("legacy", {}, line))
    return found


def test_github_annotates_the_line(models):
    log = cli("check", *models, "gone", "--format", "github").stdout
    assert [(name, at.get("file")) for name, at, _ in commands(log)] == [
        ("error", None),
        ("error", "bad.yaml"),
        ("warning", "warned.yaml"),
        ("notice", "unchecked.yaml"),
        ("error", "malformed.yaml"),
    ]
    _, at, message = commands(log)[1]
    assert (at["line"], at["col"], at["title"]) == ("4", "5", "modelviz (index-dtype)")
    assert message.splitlines()[1:] == [
        "note: f32 comes from x (bad.yaml:2:6)",
        "help: declare x as u32[4, 8]",
    ]
    assert log.endswith(
        "modelviz: 2 errors, 1 warning, 1 unchecked node in 5 models; 1 could not be checked\n"
    )


def test_paths_are_given_from_the_root_of_the_checkout(write, monkeypatch, tmp_path):
    named(write, "a", "sub/a,b: 100%.json")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir("sub")
    assert commands(cli("check", "--format", "github").stdout)[0][1]["file"] == "sub/a,b: 100%.json"
    assert '"uri": "sub/a%2Cb%3A%20100%25.json"' in cli("check", "--format", "sarif").stdout


def summary_of(monkeypatch, *arguments):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    cli("check", *arguments, "--format", "github")
    return Path("summary.md").read_text(encoding="utf-8")


def test_the_step_summary_has_every_error_and_keeps_what_was_there(write, monkeypatch):
    write("summary.md", "earlier\n")
    summary = summary_of(monkeypatch, *(named(write, "a", f"{number}.json") for number in range(15)))
    assert summary.startswith("earlier\n### modelviz: 15 errors in 15 models\n")
    assert summary.count("error[index-dtype]") == 15


def test_the_step_summary_keeps_within_its_limit(write, monkeypatch):
    monkeypatch.setattr(github, "SUMMARY_CHARACTERS", 2000)
    summary = summary_of(monkeypatch, *(named(write, "a", f"{number}.json") for number in range(15)))
    assert len(summary) < 2100
    assert f"The log has {15 - summary.count('error[index-dtype]')} more findings." in summary


def junit(*arguments):
    parser = need_module("junitparser")
    (suite,) = parser.JUnitXml.fromstring(cli("check", *arguments, "--format", "junit").stdout_bytes)
    return suite


def test_junit_has_a_case_for_each_model(models):
    suite = junit(*models, "gone")
    assert (suite.tests, suite.failures, suite.errors) == (6, 2, 1)
    assert {case.classname: [type(each).__name__ for each in case.result] for case in suite} == {
        "good.yaml": [],
        "bad.yaml": ["Failure"],
        "warned.yaml": [],
        "unchecked.yaml": [],
        "malformed.yaml": ["Failure"],
        "gone": ["Error"],
    }
    _, bad, warned, *_ = suite
    assert "= help: declare x as u32[4, 8]" in bad.result[0].text
    assert "warning[squeeze-all]" in warned.system_out


def test_strict_junit_fails_on_warnings_and_unchecked_nodes(models):
    failed = [each.type for case in junit(*models, "--strict") for each in case.result]
    assert failed == ["index-dtype", "squeeze-all", "unchecked", "syntax"]


def sarif(*arguments):
    return json.loads(cli("check", *arguments, "--format", "sarif").stdout)


def test_sarif_has_the_place_the_origin_and_the_rule(models):
    (run,) = sarif(*models, "gone")["runs"]
    result = run["results"][0]
    assert [each["ruleId"] for each in run["results"]] == ["index-dtype", "squeeze-all", "syntax"]
    assert result["locations"][0]["physicalLocation"]["region"] == {
        "startLine": 4,
        "startColumn": 5,
        "endColumn": 54,
    }
    assert result["relatedLocations"][0]["physicalLocation"]["region"]["startLine"] == 2
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == "index-dtype"
    assert run["invocations"][0]["executionSuccessful"] is False
    assert len(run["invocations"][0]["toolExecutionNotifications"]) == 2


def test_sarif_fits_its_json_schema(models, write):
    jsonschema = need_module("jsonschema")
    schema = (need_npm("@microsoft/sarif-multitool-linux") / "sarif-2.1.0.json").read_text(
        encoding="utf-8-sig"
    )
    validator = jsonschema.Draft4Validator(json.loads(schema))
    log = sarif(*models, *(named(write, name, f"{number}.json") for number, name in enumerate(NAMES)), "gone")
    validator.validate(log)
    log["runs"][0]["results"][0]["level"] = "fatal"
    assert not validator.is_valid(log)


def test_sarif_passes_the_validator_and_a_damaged_log_does_not(models, write, tmp_path_factory):
    tool = need_npm("@microsoft/sarif-multitool") / "bin.js"
    outside = named(write, "a", tmp_path_factory.mktemp("outside") / "é #1.json")
    odd = [named(write, name, f"{number}.json") for number, name in enumerate(NAMES)]
    logs = {
        "clean": sarif("good.yaml"),
        "all": sarif(*models, *odd, outside, "gone"),
        "damaged": sarif("bad.yaml"),
    }
    logs["damaged"]["runs"][0]["results"][0]["ruleIndex"] = 7
    for name, log in logs.items():  # the validator needs only the schema's name
        write(f"{name}.sarif", json.dumps({**log, "$schema": "file:///" + log["$schema"].rpartition("/")[2]}))
    arguments = [
        *(f"{name}.sarif" for name in logs),
        "--config",
        write("offline.xml", OFFLINE),
        "-o",
        "verdict.json",
    ]
    environment = {**os.environ, "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    subprocess.run(["node", tool, "validate", *arguments], env=environment, check=True, timeout=200)
    (run,) = json.loads(Path("verdict.json").read_text(encoding="utf-8-sig"))["runs"]
    errors = [each for each in run["results"] if each.get("level") == "error"]
    assert {
        Path(each["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]).stem for each in errors
    } == {"damaged"}


def spelt(name):
    """With what can't be shown written as Python would."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name).replace("##[", "##\\[")


@pytest.mark.parametrize("name", NAMES)
class TestANameStaysText:
    def test_in_text(self, name, write, monkeypatch):
        plain = cli("check", named(write, name)).stdout
        assert plain.startswith(f"error[index-dtype]: {spelt(name)}: ")
        assert not commands(plain)
        monkeypatch.setenv("FORCE_COLOR", "1")
        assert re.sub("\x1b\\[[0-9;]*m", "", cli("check", "named.json").stdout) == plain

    def test_in_json(self, name, write):
        (model,) = json.loads(cli("check", named(write, name), "--format", "json").stdout)["models"]
        assert model["diagnostics"][0]["node"] == name

    def test_in_github(self, name, write):
        ((_, _, message),) = commands(cli("check", named(write, name), "--format", "github").stdout)
        assert message.startswith(f"{spelt(name)}: ")

    def test_in_the_step_summary(self, name, write, monkeypatch):
        markdown = need_module("markdown_it").MarkdownIt()
        *heading, block = markdown.parse(summary_of(monkeypatch, named(write, name)))
        assert (len(heading), block.type) == (3, "fence")
        assert spelt(name) in block.content

    def test_in_junit(self, name, write):
        (case,) = junit(named(write, name))
        assert case.name == spelt(name)
        assert case.result[0].message.startswith(f"{spelt(name)}: ")

    def test_in_sarif(self, name, write):
        (result,) = sarif(named(write, name))["runs"][0]["results"]
        assert result["locations"][0]["logicalLocations"] == [{"fullyQualifiedName": name}]
        assert not re.search(r"(?<!\\)\]\(|(?<!\{)\{\d", result["message"]["text"])

    def test_in_a_diff(self, name, write, models):
        arguments = "diff", "good.yaml", named(write, name)
        assert f"+ {spelt(name)} " in cli(*arguments).stdout
        assert not commands(cli(*arguments).output)
        markdown = need_module("markdown_it").MarkdownIt().enable("table")
        tokens = markdown.parse(cli(*arguments, "--format", "markdown").stdout)
        inline = [child for token in tokens for child in token.children or ()]
        assert spelt(name) in [each.content for each in inline if each.type == "code_inline"]
        assert {each.content for each in inline if each.type == "html_inline"} <= {"<br>"}


@pytest.mark.parametrize(
    "file", ["::error::a.yaml", " ::error::a.yaml", "a\n::error::b.yaml", "##[error].yaml"]
)
@pytest.mark.parametrize("form", ["text", "github"])
def test_a_file_name_is_no_command(file, form, models):
    os.rename("good.yaml", file)
    result = cli("check", file, "--format", form)
    assert (result.exit_code, commands(result.output)) == (0, [])
