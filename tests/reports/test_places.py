"""A result for a code host stands on the user's own file, and keeps its fingerprint."""

import json
import os
import shutil

import pytest

from support import cli, need_module

LIBRARY = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(5, 2)

    def forward(self, x):
        return self.head(x)
"""
GIVEN = "--input", "x=f32[2, 4]"


def results(*arguments):
    return json.loads(cli("check", *arguments, "--format", "sarif").stdout)["runs"][0]["results"]


def places(result):
    physical = [
        each["physicalLocation"] for each in (*result["locations"], *result.get("relatedLocations", ()))
    ]
    return [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in physical]


@pytest.fixture
def library(write, monkeypatch):
    """A package with a faulty model, in a virtual environment inside the checkout."""
    need_module("torch")
    write(".venv/lib/site-packages/theirs.py", LIBRARY)
    monkeypatch.syspath_prepend(os.path.abspath(".venv/lib/site-packages"))
    monkeypatch.delenv("GITHUB_WORKFLOW_REF", raising=False)


def test_a_fault_in_a_library_stands_on_the_users_file(library, write):
    write("net.py", "import theirs\n\nmodel = theirs.Net()\n")
    [result] = results("net.py", *GIVEN)
    assert {file for file, _ in places(result)} == {"net.py"}
    assert "it arises in theirs.py:9" in result["message"]["text"]
    assert cli("check", "net.py", *GIVEN, "--format", "github").stdout.startswith("::error file=net.py,")


def test_a_model_with_no_file_stands_on_the_line_that_names_it(library, write, monkeypatch):
    assert places(*results("theirs:Net", *GIVEN)) == []
    assert cli("check", "theirs:Net", *GIVEN, "--format", "github").stdout.startswith("::error title=")
    write(".github/workflows/ci.yml", "steps:\n  - run: modelviz check theirs:Net\n")
    monkeypatch.setenv("GITHUB_WORKFLOW_REF", "owner/name/.github/workflows/ci.yml@refs/heads/main")
    assert places(*results("theirs:Net", *GIVEN)) == [(".github/workflows/ci.yml", 2)]
    write("pyproject.toml", '[tool.modelviz]\n\nmodels = ["theirs:Net"]\n')
    assert places(*results(*GIVEN)) == [("pyproject.toml", 3)]


def test_a_fingerprint_outlasts_edits_around_it_and_another_checkout(write, monkeypatch):
    def fingerprints():
        return [result["partialFingerprints"]["modelviz/v1"] for result in results("a.yaml", "b.yaml")]

    start, fault = "inputs:\n  x: f32[4, 8]\nlayers:\n", "  - {op: dense, units: 0}\n"
    write("a.yaml", start + fault + fault)
    write("b.yaml", start + fault)
    first = fingerprints()
    assert len(set(first)) == len(first) == 3
    write("b.yaml", "# moved down\n" + start + "  - {op: dense, units: 3}\n" + fault)
    os.mkdir("elsewhere")
    for name in "a.yaml", "b.yaml":
        shutil.move(name, "elsewhere")
    monkeypatch.chdir("elsewhere")
    assert fingerprints() == first
