"""Input past a limit is refused with a message, under a memory cap; and an output is never half written."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from modelviz import ModelvizError
from modelviz.render.files import write_whole
from support import SAMPLES, process

START = "inputs:\n  x: f32[4, 8]\n"


def levels(count, first, step):
    return "".join((first, *(step.format(this=level + 1, last=level) for level in range(count))))


HOSTILE = {
    "alias bomb": (
        levels(30, "a0: &a0 [relu, relu]\n", "a{this}: &a{this} [*a{last}, *a{last}, *a{last}]\n")
        + START
        + "layers: *a30",
        "aliases stand for more than",
    ),
    "nested brackets": (START + "layers: " + "[" * 100_000 + "]" * 100_000, "nested more than 64"),
    "brackets in a size": (
        f"inputs:\n  x: f32[{'(' * 100_000}1{')' * 100_000}]\nlayers: [relu]",
        "at most 500",
    ),
    "a block that uses itself": (
        START + "blocks: {a: {layers: [b]}, b: {layers: [a]}}\nlayers: [a]",
        "uses itself",
    ),
    "nested repeats": (
        START
        + levels(
            3, "blocks:\n  b0: {layers: [relu]}\n", "  b{this}: {{layers: [{{op: b{last}, repeat: 1000}}]}}\n"
        )
        + "layers: [{op: b3, repeat: 1000}]",
        "1,000,000,000,001 nodes",
    ),
    "doubling blocks": (
        START
        + levels(50, "blocks:\n  b0: {layers: [relu]}\n", "  b{this}: {{layers: [b{last}, b{last}]}}\n")
        + "layers: [b50]",
        "the limit is 1,000,000",
    ),
    "doubling blocks with vars": (
        START
        + levels(
            50,
            "blocks:\n  b0: {vars: {n: 1}, layers: [relu]}\n",
            "  b{this}: {{vars: {{n: 1}}, layers: [{{op: b{last}, n: 2*n}}, {{op: b{last}, n: 2*n + 1}}]}}\n",
        )
        + "layers: [b50]",
        "different vars",
    ),
    "doubling empty blocks": (
        START
        + levels(50, "blocks:\n  b0: {layers: []}\n", "  b{this}: {{layers: [b{last}, b{last}]}}\n")
        + "layers: [b50]",
        "the limit is 1,000,000",
    ),
    "deep blocks": (
        START
        + levels(500, "blocks:\n  b0: {layers: [relu]}\n", "  b{this}: {{layers: [b{last}]}}\n")
        + "layers: [b500]",
        "nested more than 64",
    ),
    "doubling vars": (
        START + levels(60, "vars:\n  v0: [1, 1]\n", "  v{this}: [v{last}, v{last}]\n") + "layers: [relu]",
        "at most 10,000 items",
    ),
    "a tower of powers": (START + "layers: [{op: dense, units: 9**9**9}]", "is too large"),
    "a huge number": (START + f"layers: [{{op: dense, units: {'9' * 400}}}]", "at most 9,223"),
    "a growing size": (
        START + "layers: [{op: tile, repetitions: [9, 9], repeat: 9999}]",
        "longer than the limit",
    ),
    "a growing rank": (START + "layers: [{op: new_axis, axis: 0, repeat: 9999}]", "the limit is 64"),
    "too many axes": (f"inputs:\n  x: f32[{'1, ' * 100}]\nlayers: [relu]", "at most 64 axes"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_input_is_refused(tmp_path, name):
    text, words = HOSTILE[name]
    (tmp_path / "m.yaml").write_text(text)
    run = process("check", tmp_path / "m.yaml", preexec_fn=capped)
    assert (run.returncode, run.stderr) == (1, "")
    assert words in run.stdout
    assert len(run.stdout) < 5000


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_a_gigabyte_is_refused_unread(tmp_path, suffix):
    with open(tmp_path / f"m{suffix}", "wb") as file:
        file.truncate(2**30)
    run = process("check", file.name, preexec_fn=capped)
    assert (run.returncode, run.stderr) == (1, "")
    assert "larger than 32 MB" in run.stdout


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PYTHONDONTWRITEBYTECODE", "1"
    )  # or Python would leave cut-off bytecode for other tests

    def tiny_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (old := tmp_path / "out.dot").write_text("old")
    run = process("render", SAMPLES / "gpt2.yaml", "-o", old, preexec_fn=tiny_files)
    assert (run.returncode, old.read_text(), list(tmp_path.iterdir())) == (2, "old", [old])
    assert run.stderr.startswith("error: can't write")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), PermissionError(13, "Permission denied")])
def test_an_interrupted_or_refused_write_leaves_the_old_file_whole(tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    (old := tmp_path / "out.svg").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((KeyboardInterrupt, ModelvizError)):
        write_whole(old, b"new")
    assert (old.read_text(), list(tmp_path.iterdir())) == ("old", [old])


def test_a_write_keeps_the_link_and_the_mode(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    write_whole(link, b"new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_an_output_never_replaces_its_model(tmp_path):
    (model := tmp_path / "m.yaml").write_text(text := (SAMPLES / "bigram.yaml").read_text())
    (tmp_path / "alias.svg").symlink_to(model)
    for output in model, tmp_path / "alias.svg":
        assert process("render", model, "-o", output, "--format", "svg").returncode == 2
    assert model.read_text() == text


@pytest.mark.parametrize(
    "command", ["schema", "ops", "summary samples/gpt2.yaml", "check samples --format json"]
)
def test_a_closed_pipe_and_a_full_device_end_without_a_traceback(command):
    reader, writer = os.pipe()
    os.close(reader)
    options = {"capture_output": False, "stderr": subprocess.PIPE, "cwd": SAMPLES.parent}
    run = process(*command.split(), stdout=writer, **options)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, "")
    with open("/dev/full", "w") as full:
        run = process(*command.split(), stdout=full, **options)
    assert (run.returncode, run.stderr) == (2, "error: standard output: No space left on device\n")


def test_ctrl_c_ends_without_a_traceback(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('running', flush=True)\ntime.sleep(60)\n")
    command = [Path(sys.executable).with_name("modelviz"), "render", tmp_path / "slow.py"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert run.stderr.readline() == "running\n"
        run.send_signal(signal.SIGINT)
        assert (run.stderr.read(), run.wait()) == ("", 130)
