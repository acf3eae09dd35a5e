"""What went unchecked never passes, every report says which model it means, and none shows the home folder."""

import json
import os
import pickle
import sys
from pathlib import Path

import pytest

import modelviz as mv
from modelviz.cli.worker import limits
from modelviz.cli.worker.plain_data import decode, encode
from support import SAMPLES, cli, report_of

FORMATS = ["text", "json", "github", "sarif", "junit"]
NET = """
    import modelviz as mv

    def net(ids):
        return mv.Model(mv.Embedding(9, 2)(mv.Input("x", ids + "[4]")))

    class Buggy(mv.Relu):
        def infer(self, c, x):
            return 1 / 0

    buggy = mv.Model(mv.Dense(2)(Buggy()(mv.Input("x", "f32[4]"))))

    def reads():
        open(__import__("os").path.expanduser("~/stats.npy"))
"""
SOUND = "inputs: {x: 'f32[4, 8]'}\nlayers: [relu]"


@pytest.mark.parametrize("command", ["check --ignore internal", "summary", "render --exit-zero -o a.svg"])
def test_our_own_bug_is_status_2(write, command):
    assert cli(*command.split(), write("net.py", NET) + ":buggy").exit_code == 2
    assert not mv.check("net.py:buggy").ok


def test_a_model_with_no_layer_checked_is_listed_as_failed_and_can_still_be_drawn(write):
    path = write("a.yaml", "inputs: {x: 'f32[4, 8]'}\nlayers: [custom]")
    result = cli("check", path, "missing.yaml", "--format=json")
    assert [each["target"] for each in json.loads(result.stdout)["failed"]] == ["missing.yaml", "a.yaml"]
    assert [cli("check", path, "--format", form).exit_code for form in FORMATS] == [2] * len(FORMATS)
    assert "no errors" not in cli("check", path).stdout
    assert (mv.check(path).ok, cli("render", path).exit_code) == (False, 0)


@pytest.mark.parametrize("form", FORMATS)
def test_two_calls_of_one_file_can_be_told_apart(write, form):
    write("net.py", NET)
    output = cli("check", "net.py:net('f32')", "net.py:net('f16')", "--format", form).stdout
    assert "net('f32')" in output and "net('f16')" in output


def test_no_output_shows_the_home_folder(write, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("project/net.py", NET)
    monkeypatch.chdir("project")
    whole = os.path.abspath("net.py")
    results = [cli("check", f"{whole}:reads", f"{whole}:net('f32')", "--format", form) for form in FORMATS]
    results.append(cli("render", f"{whole}:net('f32')", "-o", "-", "--format", "html"))
    assert [each.output for each in results if str(tmp_path) in each.output] == []
    assert "~/stats.npy" in results[0].output


@pytest.mark.parametrize("name", ["weights.bin", "README.md", "paper.tex", "Makefile"])
def test_only_a_picture_is_replaced(write, name):
    write(name, "mine")
    assert cli("render", write("a.yaml", SOUND), "-o", name).exit_code == 2
    assert Path(name).read_text() == "mine"


def test_a_marker_replaces_only_a_picture_that_we_drew(write):
    write("a.yaml", SOUND)
    write("mine.svg", "<svg>mine</svg>")
    assert (
        cli("embed", write("a.md", "<!-- modelviz a.yaml -o mine.svg -->\n<!-- /modelviz -->\n")).exit_code
        == 2
    )
    assert Path("mine.svg").read_text() == "<svg>mine</svg>"


def test_a_folder_that_only_sounds_like_a_library_is_the_users(write):
    report = mv.check(write("my-packages/net.py", "a = 1\nb = 0\na / b"))
    assert report.diagnostics[0].line == 3


@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("*.yaml")), ids=lambda path: path.name)
def test_a_report_is_the_same_as_plain_data(path):
    report = report_of(path)
    again = decode(encode(report))
    assert mv.Report(again).to_dict() == mv.Report(report).to_dict()
    assert str(mv.draw(mv.Report(again), format="dot")) == str(mv.draw(mv.Report(report), format="dot"))


@pytest.mark.parametrize(
    "reply", [pickle.dumps(print), b'[["os:system","true"]]', b'[["modelviz.graphlib.guard.overlay:shutil"]]']
)
def test_a_reply_can_name_nothing_to_run(reply):
    with pytest.raises(ValueError):
        decode(reply)


def test_time_has_a_default_limit_and_0_lifts_it(write, monkeypatch):
    monkeypatch.setattr(limits, "SECONDS", 0.2)
    write("net.py", NET + "    import time; time.sleep(1)")
    assert "still running after 0.2 s" in cli("check", "net.py:net('i32')").stderr
    assert cli("check", "net.py:net('i32')", "--timeout=0").exit_code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only there is memory watched")
def test_memory_has_a_limit(write, monkeypatch):
    from modelviz.cli.worker import client

    lower = (
        "from modelviz.cli.worker import limits; limits.most_memory = lambda: 2 * 10**8\nfrom modelviz.cli"
    )
    monkeypatch.setattr(client, "_SERVE", client._SERVE.replace("from modelviz.cli", lower))
    worker = client.Worker()
    with pytest.raises(mv.ModelvizError, match=r"more than 0\.2 GB"):
        worker.check(
            write("net.py", "import time; data = b'x' * 4 * 10**8; time.sleep(60)"), client.Request()
        )
    worker.close()
