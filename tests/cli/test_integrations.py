"""The pre-commit hook and the GitHub Action, tried with the tools that read them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import ROOT, cli, need_module, need_program

ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


def git(*arguments, folder="."):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    return run(need_program("git"), *identity, *arguments, cwd=folder, check=True).stdout


def test_the_hook_passes_try_repo(models, write, tmp_path_factory):
    need_module("pre_commit")
    copy = tmp_path_factory.mktemp("modelviz")
    for name in git("ls-files", "-z", folder=ROOT).split("\0")[:-1]:
        if os.path.lexists(ROOT / name):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    write("compose.yaml", "services: {}")
    write("notes.md", "No diagram yet.")
    write("train.py", "open('ran', 'w')")
    for folder in copy, ".":
        (
            git("init", folder=folder),
            git("add", ".", folder=folder),
            git("commit", "-m", "Start", folder=folder),
        )
    environment = {**os.environ, "PRE_COMMIT_HOME": str(tmp_path_factory.mktemp("cache"))}
    files = "good.yaml", "compose.yaml", "train.py", "notes.md"
    result = run(
        sys.executable, "-m", "pre_commit", "try-repo", copy, "--verbose", "--files", *files, env=environment
    )
    assert result.returncode == 0, result.stdout
    assert re.search(r"modelviz check\.+Passed", result.stdout)
    assert re.search(r"modelviz embed --check\.+Passed", result.stdout)
    assert "good.yaml: no errors" in result.stdout
    assert not Path("ran").exists()


def test_the_hook_fails_on_a_broken_model(models):
    hook, _ = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    result = cli(*hook["entry"].split()[1:], *(name for name in models[:2] if re.search(hook["files"], name)))
    assert result.exit_code == 1
    assert "error[index-dtype]" in result.stdout


def test_the_embed_hook_fails_until_the_diagram_is_refreshed(models, write):
    _, hook = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
    write("README.md", "<!-- modelviz good.yaml --format mermaid -->\n<!-- /modelviz -->\n")
    arguments = *hook["entry"].split()[1:], *(name for name in os.listdir() if re.search(hook["files"], name))
    assert cli(*arguments).exit_code == 1
    assert cli("embed", "README.md").exit_code == 0
    assert cli(*arguments).exit_code == 0


def test_the_workflows_in_the_docs_pass_actionlint(write):
    actionlint = need_program("actionlint")
    write("action/action.yml", (ROOT / "action.yml").read_text(encoding="utf-8"))
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(encoding="utf-8"), re.DOTALL)
    workflows = [re.sub(r"OWNER/modelviz@\w+", "./action", block) for block in blocks if "runs-on" in block]
    assert any("./action" in workflow for workflow in workflows)
    for number, workflow in enumerate(workflows):
        write(f".github/workflows/{number}.yml", workflow)
    result = run(actionlint)
    assert (result.returncode, result.stdout) == (0, "")
    write(".github/workflows/0.yml", workflows[0].replace("strict:", "stritc:"))
    assert 'input "stritc" is not defined' in run(actionlint).stdout


def test_no_expression_is_pasted_into_a_script():
    assert not any("${{" in step["run"] for step in ACTION["runs"]["steps"])


def run_step(number, **inputs):
    """One step of the action, as the runner starts it."""
    step = ACTION["runs"]["steps"][number]
    values = {f"inputs.{name}": inputs.get(name, each["default"]) for name, each in ACTION["inputs"].items()}
    values["github.action_path"] = "/the action"
    environment = {name: values[expression.strip("${} ")] for name, expression in step["env"].items()}
    environment["PATH"] = os.pathsep.join(("bin", os.path.dirname(sys.executable), os.environ["PATH"]))
    return run(need_program("bash"), "-eo", "pipefail", "-c", step["run"], env={**os.environ, **environment})


@pytest.mark.parametrize(
    ("extras", "wanted"), [("", "/the action"), ("onnx,keras", "/the action[onnx,keras]")]
)
def test_the_action_installs_itself(extras, wanted, write):
    os.chmod(write("bin/python", '#!/bin/sh\nprintf "%s\\n" "$@"'), 0o755)
    assert run_step(0, extras=extras).stdout.splitlines()[-1] == wanted


@pytest.mark.parametrize(
    ("inputs", "status", "shown"),
    [
        ({}, 1, "::error file=bad.yaml,line=4"),
        ({"paths": "good.yaml\n\n warned.yaml\n"}, 0, "1 warning in 2 models"),
        ({"paths": "warned.yaml", "strict": "true"}, 1, "::warning file=warned.yaml"),
        (
            {"paths": "warned.yaml", "strict": "true", "ignore": "no-gradient\nsqueeze-all"},
            0,
            "no errors in 1",
        ),
        ({"strict": "yes"}, 2, "strict must be true or false"),
        ({"paths": "--strict $(touch ran) *"}, 2, "no such file: --strict $(touch ran) *"),
    ],
)
def test_the_action_checks(inputs, status, shown, models):
    result = run_step(1, **inputs)
    assert result.returncode == status
    assert shown in result.stdout
    assert not Path("ran").exists()
