"""The flags that say what a picture holds, and the words that authors give it."""

import re
import subprocess
from xml.etree import ElementTree

import pytest

import modelviz as mv
from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.view import Options
from support import ROOT, SAMPLES, cli, need_program, report_of, report_of_text

GPT2, RESNET = SAMPLES / "gpt2.yaml", SAMPLES / "resnet50.yaml"
CASES = ROOT / "tests/cases/pictures"


def texts(*arguments):
    result = cli("render", *arguments, "-o", "-", "--exit-zero")
    assert result.exit_code == 0, result.stderr
    return [each.text for each in ElementTree.fromstring(result.stdout).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    ("hidden", "word"),
    [("dtypes", "f32"), ("shapes", "[batch"), ("params", "params"), ("options", "12 heads")],
)
def test_hide_leaves_out_what_it_names_and_nothing_else(hidden, word):
    shown = " ".join(texts(GPT2, "--hide", hidden))
    assert [each for each in ("f32", "[batch", "params", "12 heads") if each not in shown] == [word]


def test_only_draws_one_block_between_its_inputs_and_outputs():
    view = fold(report_of(RESNET), Options(only="stage2/entry"))
    first, *rest = (box for box in view.boxes if box.shape != "fork")
    assert first.is_input and first.templates == ("f32[batch, 256, 56, 56]",)
    assert all(id.startswith("stage2/entry/") for box in rest for id in box.nodes)
    assert [box.templates for box in rest if box.output] == [("f32[batch, 512, 28, 28]",)]


def test_only_names_a_block_that_is_missing():
    result = cli("render", GPT2, "--only", "decodr", "-o", "-")
    assert result.exit_code == 2 and "did you mean 'decoder'" in result.stderr


def test_focus_can_be_repeated():
    view = fold(report_of(RESNET), Options(focus=("stage1/entry", "stage4/entry")))
    assert [frame.id for frame in view.frames] == ["stage1", "stage1/entry", "stage4", "stage4/entry"]


def test_the_legend_explains_only_the_marks_in_use():
    sound, broken = (set(texts(model, "--legend")) for model in (GPT2, SAMPLES / "broken/float-indices.yaml"))
    assert {"sum", "norm"} <= sound - broken and {"error", "cause of an error"} <= broken - sound


def test_the_title_has_the_parameter_total():
    assert texts(GPT2, "--title", "GPT-2 <small>")[-2:] == ["GPT-2 <small>", "124M params"]


def test_a_pdf_is_one_page_of_real_text_and_is_known_to_be_fresh(tmp_path, engine):
    assert cli("render", GPT2, "-o", out := tmp_path / "gpt2.pdf").exit_code == 0
    assert out.read_bytes().startswith(b"%PDF")
    assert cli("render", GPT2, "-o", out, "--check").exit_code == 0
    assert b"/Font" in out.read_bytes() or b"/ObjStm" in out.read_bytes()


def test_a_pdf_is_cropped_to_the_figure_and_its_text_can_be_read(tmp_path):
    mv.draw(GPT2, out := tmp_path / "gpt2.pdf")
    read = subprocess.run(
        [need_program("pdftotext"), "-bbox", out, "-"], capture_output=True, text=True
    ).stdout
    (page,) = re.findall(r'<page width="([\d.]+)" height="([\d.]+)"', read)
    svg = ElementTree.fromstring(mv.draw(GPT2).data)
    assert [float(side) for side in page] == pytest.approx(
        [0.75 * int(svg.get(side)[:-2]) for side in ("width", "height")], abs=2
    )
    assert ">final_norm<" in read


def test_several_models_are_drawn_although_one_is_missing(tmp_path):
    result = cli("render", GPT2, tmp_path / "none.yaml", RESNET, "-o", f"{tmp_path}/out/", "--set", "depth=2")
    assert result.exit_code == 2 and "none.yaml" in result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["gpt2.svg", "resnet50.svg"]
    assert "decoder × 2" in (tmp_path / "out/gpt2.svg").read_text(encoding="utf-8")


def test_several_models_never_share_a_file(tmp_path):
    assert cli("render", GPT2, RESNET, "-o", tmp_path / "one.svg").exit_code == 2
    result = cli("render", GPT2, SAMPLES / "gpt2.py", "-o", tmp_path)
    assert result.exit_code == 2 and "would both be drawn" in result.stderr and not list(tmp_path.iterdir())


def test_what_the_settings_ignore_is_not_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert any("warning" in text for text in texts(SAMPLES / "unet.yaml"))
    (tmp_path / "pyproject.toml").write_text('[tool.modelviz]\nignore = ["size-condition"]\n')
    assert not any("warning" in text for text in texts(SAMPLES / "unet.yaml"))


def test_labels_title_layers_and_blocks_and_change_no_id():
    report = report_of_text("""
        inputs: {x: "f32[4, 8]"}
        blocks:
          pair: {label: Pair, description: Two in a row, layers: [relu, tanh]}
          wide: {vars: {label: 3}, layers: [{op: dense, units: label}, tanh, relu]}
        layers:
          - {op: dense, units: 8, label: Stem, description: The first}
          - pair
          - {op: pair, label: Second pair}
          - {op: wide, label: 5}
    """)
    view = fold(report, Options(depth=0))
    assert [(box.id, box.title) for box in view.boxes[1:]] == [
        ("dense_0", "Stem"),
        ("pair_0", "Pair"),
        ("pair_1", "Second pair"),
        ("wide_0", "wide"),
    ]
    assert "The first" in view.boxes[1].tooltip and "Two in a row" in view.boxes[2].tooltip
    assert view.boxes[-1].templates == ("f32[4, 5]",), "a block's own var named label wins"


def test_the_builder_takes_labels_too():
    @mv.block
    def pair(x):
        return mv.Tanh()(mv.Relu()(x))

    stem = mv.Dense(8, label="Stem", description="The first")(mv.Input("x", "f32[4, 8]"))
    drawn = str(mv.draw(mv.Model(pair.layer(label="Both")(stem))))
    assert all(words in drawn for words in (">Stem<", ">Both<", "The first", 'data-id="dense_0"'))


def test_the_path_of_a_warning_is_marked():
    report = report_of_text("inputs: {x: 'f32[1, 8]'}\nlayers: [relu, squeeze, tanh, exp, abs]")
    (warning,) = report.diagnostics
    marked = report._replace(diagnostics=[warning.with_details(path=["squeeze_0", "tanh_0", "exp_0"])])
    assert [link.warned for link in fold(marked, Options()).links] == [False, False, True, True, False]


def test_numbered_layers_side_by_side_are_one_stack_but_query_and_key_are_not():
    def titles(*names):
        layers = "".join(f"  - {{name: {name}, op: dense, units: 4, inputs: x}}\n" for name in names)
        text = f"inputs: {{x: 'f32[2, 8]'}}\nlayers:\n{layers}  - {{op: stack, inputs: [{', '.join(names)}]}}"
        return [box.title for box in fold(report_of_text(text), Options()).boxes[1:-1]]

    assert titles("head0", "head1", "head2") == ["head0–2 × 3"]
    assert titles("query", "key", "value") == ["query", "key", "value"]


def test_a_diff_keeps_inputs_and_branches_apart():
    source = cli("diff", CASES / "diff-old.yaml", CASES / "diff-new.yaml", "--format", "mermaid").stdout
    names = dict(re.findall(r"(n\d+)\W+<b>(.*?)</b>", source))
    links = {(names[a], names[b]) for a, b in re.findall(r"(n\d+) --> (n\d+)", source)}
    assert links == {
        ("a", "3 layers"),
        ("3 layers", "sum"),
        ("b", "b1"),
        ("b1", "sum"),
        ("c", "sum"),
        ("sum", "#126; head"),
    }
