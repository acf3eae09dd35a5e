"""An output replaces only what is ours to replace, and a failed write is never a success."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import modelviz as mv
from modelviz.render.files import write_whole
from support import SAMPLES, cli, process

CNN = SAMPLES / "cnn.yaml"
OPEN, CLOSE = "<!-- modelviz cnn.yaml --format mermaid -->\n", "<!-- /modelviz -->\n"


@pytest.fixture(autouse=True)
def project(write):
    write("cnn.yaml", CNN.read_text())


def shell(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(line, shell=True, capture_output=True, text=True, env={**os.environ, "PATH": path})


@pytest.mark.parametrize("name", ["b.yaml", "B.YML", "b.json", "b.py", "b.onnx", "b.keras", "b.pt", "b.jpg"])
def test_the_name_of_another_kind_of_file_is_refused(write, name):
    write(name, "mine")
    assert cli("render", CNN, "-o", name).exit_code == 2
    assert cli("render", CNN, "-o", f"new/{name}", "--format", "svg").exit_code == 2
    assert cli("diff", CNN, CNN, "-o", name).exit_code == 2
    with pytest.raises(mv.ModelvizError, match="won't write"):
        mv.draw(CNN, name)
    assert (Path(name).read_text(), Path("new").exists()) == ("mine", False)


def test_a_read_only_file_is_left_alone(write):
    page = OPEN + CLOSE + "<!-- modelviz cnn.yaml -->\n" + CLOSE
    for name, text in ("kept.svg", "mine"), ("page.md", page):
        Path(write(name, text)).chmod(0o444)
    for command in "render cnn.yaml -o kept.svg", "embed page.md":
        result = cli(*command.split())
        assert (result.exit_code, "read-only" in result.stderr) == (2, True)
    assert (Path("kept.svg").read_text(), Path("page.md").read_text()) == ("mine", page)
    assert not Path("cnn.svg").exists()


@pytest.mark.parametrize("command", ["render cnn.yaml", "embed page.md"])
def test_a_default_path_is_written_only_over_our_own_picture(write, command):
    write("page.md", "<!-- modelviz cnn.yaml -->\n" + CLOSE)
    write("cnn.svg", "<svg>mine</svg>")
    result = cli(*command.split())
    assert (result.exit_code, Path("cnn.svg").read_text()) == (2, "<svg>mine</svg>")
    assert "modelviz didn't draw it" in result.stderr
    assert cli("render", "cnn.yaml", "-o", "cnn.svg", "--theme", "dark").exit_code == 0
    dark = Path("cnn.svg").read_text()
    assert cli(*command.split()).exit_code == 0
    assert Path("cnn.svg").read_text() != dark


def test_an_unclosed_fence_does_not_swallow_the_prose_after_it(write):
    text = f"{OPEN}```mermaid\nold\n{CLOSE}\nprose\n\n{OPEN}```mermaid\nold\n```\n{CLOSE}"
    result = cli("embed", write("page.md", text))
    assert (result.exit_code, Path("page.md").read_text()) == (2, text)
    assert "page.md:4: a code block after the marker on line 1 is still open" in result.stderr


def test_embed_keeps_an_edit_that_is_made_while_it_runs(write, monkeypatch):
    from modelviz.cli.figure import Figure

    def edit_and_check(figure, check=Figure.report):
        Path("page.md").write_text(f"above\n{Path('page.md').read_text()}below\n")
        return check(figure)

    monkeypatch.setattr(Figure, "report", edit_and_check)
    assert cli("embed", write("page.md", OPEN + CLOSE)).exit_code == 0
    text = Path("page.md").read_text()
    assert text.startswith("above\n<!--") and text.endswith(f"```\n\n{CLOSE}below\n")


def test_a_file_that_was_saved_at_the_last_moment_is_left_alone(write):
    with pytest.raises(mv.ModelvizError, match="run this again"):
        write_whole(write("page.md", "newer"), b"ours", was=b"older")
    assert Path("page.md").read_text() == "newer"


def test_dev_stdout_appends_where_the_shell_does(write):
    write("log.md", "old\n")
    assert shell("modelviz render cnn.yaml --format mermaid -o /dev/stdout >> log.md").returncode == 0
    assert Path("log.md").read_text().startswith("old\nflowchart")


@pytest.mark.parametrize("command", ["render cnn.yaml -o -", "ops", "summary cnn.yaml"])
def test_a_short_write_is_a_failure(command, monkeypatch):
    monkeypatch.setenv(
        "PYTHONDONTWRITEBYTECODE", "1"
    )  # or Python would leave cut-off bytecode for other tests

    def tiny_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with open("out", "w") as file:
        options = {
            "capture_output": False,
            "stdout": file,
            "stderr": subprocess.PIPE,
            "preexec_fn": tiny_files,
        }
        run = process(*command.split(), env={**os.environ, "PYTHONUNBUFFERED": "1"}, **options)
    assert (run.returncode, run.stderr) == (2, "error: standard output: File too large\n")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("modelviz check cnn.yaml >&-", 2),
        ("modelviz --help >/dev/full", 2),
        ("modelviz check --help >/dev/full", 2),
        ("modelviz --version >&-", 2),
        ("modelviz check missing.yaml 2>/dev/full", 2),
        ("modelviz check --wrong 2>/dev/full", 2),
        ("modelviz render cnn.yaml -o a.svg >&- 2>&- <&-", 0),
        ("modelviz check net.py 2>&- <&-", 0),
        (f"mkdir gone; cd gone; rmdir ../gone; modelviz check {CNN}", 0),
        ("mkdir gone; cd gone; rmdir ../gone; modelviz check", 2),
    ],
)
def test_a_closed_or_full_stream_or_a_removed_folder_gives_no_traceback(write, line, status):
    write("net.py", "print('hello')\nimport modelviz as mv\nmodel = mv.load('cnn.yaml')")
    run = shell(line)
    assert run.returncode == status
    assert "Traceback" not in run.stderr and "Exception" not in run.stderr


@pytest.mark.parametrize("module", ["click", "modelviz.graphlib.ir.op", "yaml"])
def test_an_early_ctrl_c_gives_no_traceback(module):
    program = f"""
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and os.kill(os.getpid(), 2))
from modelviz.cli.main import main
main()
"""
    run = subprocess.run([sys.executable, "-c", program, "check", CNN], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "")


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="only root may give a file away")
def test_a_file_that_is_replaced_keeps_its_owner(write):
    write("net.yaml", 'inputs: {x: "f32[batch, 8]"}\nlayers: [{op: dense, unitss: 2}]\n')
    os.chown("net.yaml", 1234, 4321)
    assert cli("check", "--fix", "net.yaml").exit_code == 0
    assert (os.stat("net.yaml").st_uid, os.stat("net.yaml").st_gid) == (1234, 4321)


def test_the_settings_title_layers_in_every_picture(write):
    write("a.yaml", "inputs: {x: 'f32[4, 8]'}\nlayers: [{op: dense, units: 3, name: fc}, relu]")
    write(
        "pyproject.toml", '[tool.modelviz]\nlabels = { dense = "Any", fc = "Scores", elsewhere = "Unseen" }'
    )
    drawn = cli("render", "a.yaml", "--format=mermaid")
    assert drawn.exit_code == 0 and "Scores" in drawn.stdout and "Any" not in drawn.stdout
    flagged = cli("render", "a.yaml", "--format=mermaid", "--label=fc=Head").stdout
    assert "Head" in flagged and "Scores" not in flagged

    assert cli("embed", write("page.md", "<!-- modelviz a.yaml -->\n<!-- /modelviz -->\n")).exit_code == 0
    assert "Scores" in Path("a.svg").read_text()
    write("pyproject.toml", '[tool.modelviz]\nlabels = { fc = "Logits" }')
    assert cli("render", "a.yaml", "--check").exit_code == 1
