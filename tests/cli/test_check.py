"""`modelviz check` on many files, and the settings in pyproject.toml."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support import cli, process

WIDE = "vars: {width: 4}\ninputs:\n  x: f32[2, 8]\nlayers:\n  - {op: dense, units: width}\n"
TOKENS = "inputs:\n  tokens: u32[2]\nlayers:\n  - {op: embedding, vocab_size: 9, embedding_size: 3}\n"
PYTHON = """
import modelviz as mv

def net(depth=5):
    return mv.Model(mv.Dense(depth)(mv.Input("x", "f32[2, 8]")))
"""


def entries(*arguments):
    return json.loads(cli("check", *arguments, "--format", "json").stdout)["models"]


def paths(*arguments):
    return [model["path"] for model in entries(*arguments)]


def shapes(*arguments):
    return [model["outputs"][0]["shape"] for model in entries(*arguments)]


def test_a_folder_gives_its_models_and_counts_the_rest(write):
    for name in (
        "b.yaml",
        "a/deep/c.YML",
        ".hidden/m.yaml",
        "node_modules/m.yaml",
        "env/m.yaml",
        "conda/m.yaml",
    ):
        write(name, WIDE)
    write("env/pyvenv.cfg", "")
    write("conda/conda-meta/history", "")
    write("package.json", '{"name": "x"}')
    write("broken.yaml", "a: [")
    write("train.py", "raise SystemExit")
    os.symlink(".", "loop")
    os.symlink("gone.yaml", "dangling.yaml")
    os.mkfifo("pipe.yaml")
    assert paths(".") == paths() == ["b.yaml", "a/deep/c.YML"]
    assert cli("check").stdout == "2 models: no errors (2 other files skipped)\n"
    assert paths(".hidden") == [".hidden/m.yaml"]


def test_a_file_is_checked_once_however_it_is_named(write):
    write("m/a.yaml", WIDE)
    assert paths("m", "m/a.yaml", "./m/../m/a.yaml") == ["./m/../m/a.yaml"]


def test_a_named_file_must_be_a_model_even_if_its_folder_is_named_too(write):
    write("m/other.yaml", "a: 1")
    assert cli("check", "m/other.yaml", "m").exit_code == cli("check", "m", "m/other.yaml").exit_code == 1


@pytest.mark.parametrize(
    ("name", "status", "strict"),
    [
        ("good", 0, 0),
        ("bad", 1, 1),
        ("malformed", 1, 1),
        ("warned", 0, 1),
        ("unchecked", 0, 1),
        ("gone", 2, 2),
    ],
)
@pytest.mark.parametrize("form", ["text", "json", "github", "sarif", "junit"])
def test_the_exit_status(name, status, strict, form, models):
    arguments = "check", "good.yaml", f"{name}.yaml", "--format", form
    assert (cli(*arguments).exit_code, cli(*arguments, "--strict").exit_code) == (status, strict)


def test_one_bad_file_does_not_stop_the_rest(models, write):
    write("empty.py", "")
    arguments = "gone.yaml", "empty.py", *models
    assert paths(*arguments) == models
    assert cli("check", *arguments).stderr.splitlines() == [
        "error: no such file: gone.yaml; did you mean 'good.yaml'?",
        "error: empty.py defines no 'model'; assign one to a variable model",
    ]


def test_a_call_names_what_its_file_lacks(write):
    write("net.py", "def build(config): ...")
    result = cli("check", "net.py:build(Config())")
    assert result.exit_code == 2
    assert "net.py neither defines nor imports 'Config'" in result.stderr


def test_a_bug_on_one_file_does_not_stop_the_rest(models, monkeypatch):
    from modelviz.graphlib.infer import infer

    monkeypatch.setattr(
        "modelviz.graphlib.infer.infer", lambda model: 1 / 0 if model.name == "bad" else infer(model)
    )
    result = cli("check", "bad.yaml", "good.yaml")
    assert result.exit_code == 2
    assert "bad.yaml: modelviz failed with ZeroDivisionError" in result.stderr
    assert result.stdout.startswith("good.yaml: no errors")


def test_no_model_is_no_pass(write):
    write("package.json", "{}")
    result = cli("check")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no model found in the current folder (1 other file skipped)" in result.stderr


def test_overrides_go_to_the_models_that_have_the_name(write):
    write("a.yaml", WIDE), write("b.yaml", TOKENS), write("net.py", PYTHON)
    flags = "--set", "width=7", "--set", "depth=6", "--input", "tokens=u32[5]"
    assert shapes("a.yaml", "b.yaml", "net.py:net", *flags) == [[2, 7], [5, 3], [2, 6]]


@pytest.mark.parametrize(("flag", "hint"), [("--set=widht=7", "'width'"), ("--input=xx=f32[1]", "'x'")])
def test_an_override_that_no_model_has_is_an_error(flag, hint, write):
    write("a.yaml", WIDE), write("b.yaml", TOKENS)
    result = cli("check", ".", flag)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"did you mean {hint}? (none of the 2 models has it)" in result.stderr


def test_ignored_codes_are_left_out_and_counted(models):
    result = cli("check", "warned.yaml", "bad.yaml", "--strict", "--ignore", "squeeze-all,index-dtype")
    assert (result.exit_code, result.stdout) == (0, "2 models: no errors (2 diagnostics ignored)\n")


@pytest.mark.parametrize(
    ("code", "why"), [("squeeze_all", "did you mean 'squeeze-all'"), ("syntax", "malformed")]
)
def test_some_codes_cannot_be_ignored(code, why, models):
    result = cli("check", "good.yaml", "--ignore", code)
    assert result.exit_code == 2
    assert why in result.stderr


def test_a_strict_run_says_why_it_fails(models):
    assert cli("check", "warned.yaml", "--strict").stdout.endswith("fails on warnings and unchecked nodes\n")


@pytest.fixture
def project(write):
    write("models/a.yaml", WIDE), write("models/b.yaml", TOKENS), write("net.py", PYTHON)
    write("models/drafts/c.yaml", "layers: 3"), write("models/d.old.yaml", "layers: 3")
    write("serverless.yml", "layers: {a: b}")
    write(
        "pyproject.toml",
        """
        [tool.modelviz]
        exclude = ["models/drafts/", "*.old.yaml"]
        models = [
          "models",
          { path = "models/a.yaml", vars = { width = 16 } },
          { path = "models/a.yaml", vars = { width = 32 }, inputs = { x = "f32[1, 8]" } },
          { path = "net.py:net", vars = { depth = 3 } },
        ]
        """,
    )


def test_a_bare_check_takes_its_models_from_the_settings(project, monkeypatch):
    assert shapes() == [[2, 4], [2, 16], [1, 32], [2, 3], [2, 3]]
    assert [model["name"] for model in entries()][:3] == ["a", "a (width=16)", "a (width=32, x=f32[1, 8])"]
    monkeypatch.chdir("models")
    assert shapes() == [[2, 4], [2, 16], [1, 32], [2, 3], [2, 3]]


def test_a_named_model_keeps_its_settings_and_flags_win(project):
    assert shapes("net.py:net") == [[2, 3]]
    assert shapes("net.py:net", "--set", "depth=9") == [[2, 9]]


def test_only_models_skips_what_a_bare_check_would(project):
    changed = "serverless.yml", "models/drafts/c.yaml", "models/b.yaml", "net.py", "setup.py"
    assert paths("--only-models", *changed) == ["models/b.yaml", "net.py"]
    assert cli("check", "--only-models", "serverless.yml").exit_code == 0


def test_strict_and_ignore_come_from_the_settings(models, write):
    write("pyproject.toml", "\ufeff[tool.modelviz]\nstrict = true")
    assert cli("check", "warned.yaml").exit_code == 1
    assert cli("check", "warned.yaml", "--no-strict").exit_code == 0
    write("pyproject.toml", '[tool.modelviz]\nstrict = true\nignore = ["squeeze-all"]')
    assert cli("check", "warned.yaml").exit_code == 0


def test_settings_outside_the_repository_do_not_count(models, write, monkeypatch):
    write("pyproject.toml", "[tool.modelviz]\nstrict = true")
    write("inner/.git/HEAD", "")
    monkeypatch.chdir("inner")
    assert cli("check", "../warned.yaml").exit_code == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stritc = true", "pyproject.toml: [tool.modelviz] has no key 'stritc'; did you mean 'strict'?"),
        ('strict = "yes"', "strict must be true or false"),
        ('models = "good.yaml"', "models must be a list"),
        ('labels = ["fc=Head"]', "labels must be a table of titles"),
        ('labels = { encoder.0 = "Stem" }', "labels must be a table of titles"),
        ('labels = { fc = " " }', "labels must be a table of titles"),
        ("models = [3]", "a model must be a table"),
        ("models = [{ vars = {} }]", "a model needs a path"),
        ("models = []", "no model found in [tool.modelviz]"),
        ('models = ["gone.yaml"]', "no such file: gone.yaml"),
        ('models = [{ path = ".", vars = { a = 1 } }]', "belong to one model file"),
        ('models = [{ path = "good.yaml", vars = { a = 1 } }]', "good.yaml has no var 'a'"),
        ('models = [{ path = "good.yaml", inputs = { x = "f3[" } }]', "pyproject.toml: input 'x'"),
        ('models = [{ path = "a\\u0000" }]', "is not a path"),
        ("ignore = [1]", "ignore must be a list of codes"),
        ("strict = ", "not valid TOML"),
    ],
)
def test_wrong_settings_are_named(line, message, models, write):
    write("pyproject.toml", f"[tool.modelviz]\n{line}\n")
    result = cli("check")
    assert result.exit_code == 2
    assert message in result.stderr


def on_a_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("modelviz"), *arguments]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", **environment}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
                if b"checking [red]" in shown:
                    Path("seen").touch()
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_colour_unless_it_asks_for_none(models):
    assert "\x1b[1;31merror[index-dtype]" in on_a_terminal("check", "bad.yaml")
    assert "error[index-dtype]: embedding_0" in on_a_terminal("check", "bad.yaml", NO_COLOR="1")


def test_a_slow_run_shows_progress_only_on_a_terminal(models, write):
    waits = "import os, time\nwhile not os.path.exists('seen'): time.sleep(0.05)\n"
    write("[red]slow.py", waits + PYTHON)
    assert "checking [red]slow.py:net" in on_a_terminal("check", "good.yaml", "[red]slow.py:net")
    assert process("check", "good.yaml", "[red]slow.py:net").stderr == ""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("che", "check"),
        ("check --format s", "sarif"),
        ("check --ignore no-g", "no-gradient"),
        ("explain cy", "cycle"),
    ],
)
def test_the_shell_completes(typed, offered):
    words = {"COMP_WORDS": f"modelviz {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = process(env={**os.environ, "_MODELVIZ_COMPLETE": "bash_complete", **words})
    assert result.stdout.split() == [f"plain,{offered}"]
