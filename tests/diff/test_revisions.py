"""`modelviz diff REVISION:PATH ...`."""

import os
import subprocess
from pathlib import Path

import pytest

from support import cli, need_program

MODEL = "inputs:\n  x: f32[4, 8]\nlayers:\n  - {{op: dense, name: head, units: {}}}\n"
NET = """
import modelviz as mv
from widths import WIDTH
model = mv.Model(mv.Dense(WIDTH, name="head")(mv.Input("x", "f32[4, 8]")))
"""


def git(*arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    command = [need_program("git"), *identity, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def edited(write):
    """A repository in which every model has 2 units on main, and 3 in the working tree."""
    git("init", "--initial-branch", "main")
    write("models/net.py", NET)
    write("main.py", NET.replace("from widths import WIDTH", "WIDTH = 5"))
    write("models/gone é.yaml", MODEL.format(2))
    write("models/broken.yaml", MODEL.format("0"))
    os.symlink("models/a.yaml", "link.yaml")
    for units in 2, 3:
        write("models/a.yaml", MODEL.format(units))
        write("models/widths.py", f"WIDTH = {units}")
        write("src/widths_of_ours.py", f"WIDTH = {units}")
        write("installed.py", NET.replace("widths", "widths_of_ours"))
        if units == 2:
            git("add", ".")
            git("commit", "-m", "Start")
    os.remove("models/gone é.yaml")
    write("models/broken.yaml", MODEL.format(3))


@pytest.mark.parametrize(
    ("folder", "old", "new"),
    [
        (".", "main:models/a.yaml", "models/a.yaml"),
        (".", "HEAD:models/gone é.yaml", "models/a.yaml"),
        (".", "main:link.yaml", "link.yaml"),
        (".", "main:models/net.py", "models/net.py"),
        (".", "HEAD~0:models/net.py:model", "models/net.py:model"),
        (".", "main:installed.py", "installed.py"),
        ("models", "main:models/a.yaml", "a.yaml"),
        ("models", "main:./a.yaml", "a.yaml"),
        ("models", "main:a.yaml", "a.yaml"),
        ("models", "main:net:model", "net:model"),
    ],
)
def test_a_revision_is_compared_with_the_working_tree(folder, old, new, edited, monkeypatch):
    monkeypatch.syspath_prepend(os.path.abspath("src"))
    monkeypatch.chdir(folder)
    before = git("status", "--porcelain"), os.getcwd()
    result = cli("diff", old, new)
    assert result.exit_code == 0, result.stderr
    assert f"old: {old}\n" in result.stdout
    assert "units: 2 -> 3" in result.stdout
    assert (git("status", "--porcelain"), os.getcwd()) == before


def test_the_new_side_may_be_a_revision(edited):
    assert "units: 3 -> 2" in cli("diff", "models/a.yaml", "main:models/a.yaml").stdout


def test_a_fault_is_shown_with_the_line_of_its_revision(edited):
    result = cli("diff", "main:models/broken.yaml", "models/broken.yaml")
    assert result.exit_code == 1
    assert "units: 0}" in result.stderr
    assert "main:models/broken.yaml" in result.stderr


def test_a_file_wins_over_a_revision_and_a_module_is_still_found(edited):
    Path("main:link.yaml").write_text(MODEL.format(7))
    assert "units: 7 -> 5" in cli("diff", "main:link.yaml", "main:model").stdout


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("main:models/b.yaml", "no such file: models/b.yaml in the revision main"),
        ("main:../a.yaml", "no such file: ../a.yaml in the revision main"),
        ("mian:models/a.yaml", "the revision mian, git knows no such revision here"),
        ("--output=written:models/a.yaml", "git knows no such revision here"),
    ],
)
def test_what_is_not_in_git_is_a_clear_error(old, message, edited):
    result = cli("diff", "--", old, "models/a.yaml")
    assert result.exit_code == 2
    assert message in result.stderr
