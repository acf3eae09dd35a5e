"""The command, the Python function, and the files that they write."""

import re
import shutil
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest

import modelviz as mv
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.model import Model
from modelviz.render.picture import run_graphviz as graphviz_engine
from modelviz.render.picture.draw import draw
from modelviz.render.picture.run_graphviz import run_graphviz
from modelviz.render.picture.view import DIRECTIONS, Options
from support import SAMPLES, cli, need_module, process, report_of

BIGRAM = SAMPLES / "bigram.yaml"
FLOATS = ("--input", "sequence=f32[4, 8]")
SUFFIXES = ("svg", "png", "dot", "mmd")


def texts(svg, tag="text"):
    return ["".join(element.itertext()) for element in ElementTree.fromstring(svg).iterfind(f".//{{*}}{tag}")]


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copy(BIGRAM, tmp_path))


def test_the_picture_goes_beside_the_model(model, engine):
    result = cli("render", model)
    assert (result.exit_code, result.stdout) == (0, "")
    assert {"sequence", "embedding_0", "f32[4, 8, 65]"} <= set(texts(model.with_suffix(".svg").read_bytes()))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_broken_model_is_still_drawn_in_every_format(tmp_path, direction, engine):
    for suffix in SUFFIXES:
        result = cli(
            "render", BIGRAM, *FLOATS, "--direction", direction, "-o", out := tmp_path / f"out.{suffix}"
        )
        assert result.exit_code == 1 and result.stderr.count("error[index-dtype]") == 1
        if suffix == "png":
            assert out.read_bytes().startswith(b"\x89PNG")
        else:
            assert (
                "indices must be integers, got f32" in out.read_text()
                and "f32 comes from here" in out.read_text()
            )


def test_text_formats_go_to_standard_output_and_need_no_graphviz(monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    assert cli("render", BIGRAM, "--format", "mermaid", "--direction", "left-right").stdout.startswith(
        "flowchart LR"
    )
    assert "digraph {" in cli("render", BIGRAM, "--format", "dot").stdout


def test_exit_zero_and_a_dash():
    result = cli("render", BIGRAM, *FLOATS, "--exit-zero", "-o", "-")
    assert result.exit_code == 0 and result.stdout.startswith("<svg") and "index-dtype" in result.stderr


def test_an_unknown_op_is_drawn_but_a_file_that_cannot_be_parsed_leaves_the_output_alone(model):
    model.write_text("inputs: {x: 'f32[2]'}\nlayers: [rellu]")
    assert cli("render", model).exit_code == 1
    drawn = model.with_suffix(".svg").read_bytes()
    assert "rellu_0" in texts(drawn)
    model.write_text("layers: [")
    assert cli("render", model, "--exit-zero").exit_code == 1
    assert model.with_suffix(".svg").read_bytes() == drawn


def test_a_model_with_no_nodes_shows_its_errors():
    report = infer(Model("empty", diagnostics=[Diagnostic("error", "bad-file", "it holds no graph")]))
    assert texts(draw(report, Options())) == ["error: it holds no graph"]
    assert draw(report, Options("png")).startswith(b"\x89PNG")
    assert all(b"it holds no graph" in draw(report, Options(format)) for format in ("dot", "mermaid"))


def test_what_cannot_be_done_exits_with_2(model):
    before = model.read_bytes()
    for arguments in (
        ("-o", model),
        ("-o", model.parent),
        ("-o", "-", "--check"),
        ("--depth", "-1"),
        ("--focus", "x"),
    ):
        assert cli("render", model, *arguments).exit_code == 2
    assert model.read_bytes() == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_check_judges_by_the_fingerprint_and_a_fresh_file_is_not_rewritten(model, suffix, monkeypatch):
    out = model.with_suffix(f".{suffix}")
    assert cli("render", model, "-o", out, "--check").exit_code == 1 and not out.exists()
    cli("render", model, "-o", out)
    out.write_bytes(elsewhere := out.read_bytes() + b"\n")
    monkeypatch.setattr(subprocess, "run", None)
    model.write_text("# a comment\n" + model.read_text())
    assert (
        cli("render", model, "-o", out, "--check").exit_code == cli("render", model, "-o", out).exit_code == 0
    )
    for change in ("--input", "sequence=u32[4, 9]"), ("--theme", "dark"), ("--direction", "left-right"):
        result = cli("render", model, "-o", out, "--check", *change)
        assert result.exit_code == 1 and "stale" in result.stderr
    assert out.read_bytes() == elsewhere


def test_a_file_that_is_cut_short_or_holds_a_merge_conflict_is_stale(model):
    cli("render", model)
    whole = (out := model.with_suffix(".svg")).read_text()
    for damaged in whole[:-20], f"<<<<<<< ours\n{whole}=======\n>>>>>>> theirs\n":
        out.write_text(damaged)
        assert cli("render", model, "--check").exit_code == 1
        assert cli("render", model).exit_code == 0 and out.read_text() == whole


def test_the_same_model_gives_the_same_bytes_wherever_it_is(tmp_path, monkeypatch):
    drawn = set()
    for seed, path in enumerate([SAMPLES / "unet.yaml", shutil.copy(SAMPLES / "unet.yaml", tmp_path)]):
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        drawn.add(process("render", path, "-o", "-", "--theme", "auto").stdout)
    (svg,) = drawn
    assert texts(svg, "title")[0] == "unet" and "1 warning" in texts(svg, "desc")[0]
    assert not re.search(r"<script|\sid=|href|url\(|@import", svg)
    assert min(map(float, re.findall(r'font-size="([\d.]+)"', svg))) >= 10


def test_png_chunks_are_sound(engine):
    data, kinds = draw(report_of(SAMPLES / "resnet50.yaml"), Options("png", theme="dark"))[8:], []
    while data:
        end = 8 + int.from_bytes(data[:4])
        assert zlib.crc32(data[4:end]) == int.from_bytes(data[end : end + 4])
        kinds.append(data[4:8])
        data = data[end + 4 :]
    assert kinds[:2] == [b"IHDR", b"tEXt"] and kinds[-1] == b"IEND"


def test_graphviz_reads_the_dot_of_every_sample(engine):
    for index, path in enumerate(sorted(SAMPLES.glob("*.yaml")) + [SAMPLES / "broken/top-k.yaml"]):
        report = report_of(path)
        drawn = run_graphviz(draw(report, Options("dot", DIRECTIONS[index % 2])).decode(), "svg")
        assert next(iter(report.nodes)) in texts(drawn)


def test_names_stay_text_in_svg_and_dot(hostile, engine):
    names, *reports = hostile
    for report in reports:
        assert set(names) <= set(texts(draw(report, Options(unfold=True))))
        drawn = run_graphviz(draw(report, Options("dot", unfold=True)).decode(), "svg")
        assert set(names) <= set(texts(drawn))
        assert draw(report, Options("png", unfold=True)).startswith(b"\x89PNG")


def test_control_characters_are_spelt_out():
    model = mv.Model(mv.Relu(name="a\x00\n\ud800\uffff")(mv.Input("x", "f32[1]")))
    assert r"a\x00\n\ud800\uffff" in texts(mv.draw(model).data)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("exec /bin/sleep 9", "the limit for a layout"),
        ("echo oops >&2; exit 3", "failed: oops"),
        ("echo", "no PNG"),
    ],
)
def test_a_graphviz_that_hangs_or_fails_gets_a_message(model, monkeypatch, script, said):
    (dot := model.with_name("dot")).write_text(f"#!/bin/sh\n{script}\n")
    dot.chmod(0o755)
    monkeypatch.setenv("PATH", str(model.parent))
    monkeypatch.setattr(graphviz_engine, "SECONDS", 1)
    result = cli("render", model, "--format", "png")
    assert result.exit_code == 2 and said in result.stderr and not model.with_suffix(".png").exists()


def test_watch_draws_again_after_a_change_and_outlives_a_bad_save(model):
    out = model.with_suffix(".mmd")
    command = [Path(sys.executable).with_name("modelviz"), "render", model, "-o", out, "--watch", *FLOATS]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as watcher:
        try:
            original = model.read_text()
            for text, shown in (
                (None, "f32[4, 8, 65]"),
                ("layers: [", "65]"),
                (original.replace("65", "7"), "8, 7]"),
            ):
                if text:
                    model.write_text(text)
                assert any(line.startswith("watching") for line in watcher.stderr)
                assert shown in out.read_text() and "got f32" in out.read_text()
            time.sleep(0.1)
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait(20) == 130
        finally:
            watcher.kill()


def test_draw_takes_a_path_a_model_or_a_report(tmp_path):
    diagram = mv.draw(BIGRAM, tmp_path / "a.svg", direction="left-right")
    assert (tmp_path / "a.svg").read_bytes() == bytes(diagram)
    for model in mv.load(BIGRAM), mv.check(BIGRAM):
        assert str(mv.draw(model, direction="left-right")) == str(diagram)
    assert "got f32" in str(mv.draw(BIGRAM, format="mermaid", inputs={"sequence": "f32[4, 8]"}))
    assert "decoder × 3" in texts(mv.draw(SAMPLES / "gpt2.yaml", vars={"depth": 3}).data)


@pytest.mark.parametrize("wrong", [{"direction": "up"}, {"format": "eps"}, {"theme": "x"}, {"depth": -1}])
def test_draw_names_a_wrong_argument(wrong):
    with pytest.raises(mv.ModelvizError, match=f"{next(iter(wrong))} must be"):
        mv.draw(BIGRAM, **wrong)


def test_a_notebook_shows_models_reports_and_diagrams():
    nbclient, nbformat = need_module("nbclient"), need_module("nbformat")
    need_module("ipykernel")
    cells = [
        f"import modelviz as mv; model = mv.load({str(BIGRAM)!r}); model",
        "mv.check(model)",
        "mv.draw(model)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    for cell in notebook.cells:
        assert "f32[4, 8, 65]" in texts(cell.outputs[0].data["image/svg+xml"])


def test_a_picture_says_what_tells_layers_and_inputs_apart(tmp_path):
    (model := tmp_path / "m.yaml").write_text("""
        inputs: {x: "f32[2, 9, 8]", memory: "f32[2, 5, 8]"}
        blocks:
          mixer:
            layers:
              - {op: conv, filters: 8, kernel_size: 2, dilation: 4, groups: 2, padding: causal}
              - {op: multiply, inputs: [conv_0, 0.5]}
        layers:
          - {name: first, op: mixer, inputs: x}
          - {op: attention, heads: 2, inputs: [first, memory]}
    """)
    drawn = cli("render", model, "-o", "-").stdout
    for words in "dilation 4", "2 groups", "causal", "with 0.5", "context", "mixer":
        assert words in drawn


def test_a_scalar_too_large_for_a_float_is_drawn(tmp_path):
    mv.draw(mv.Model(mv.Input("x", "f32[2]") * 10**400), tmp_path / "m.svg")
    assert "with 1000000000…" in (tmp_path / "m.svg").read_text(encoding="utf-8")
