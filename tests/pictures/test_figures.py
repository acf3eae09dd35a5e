"""Insets, labels, and what a figure leaves out."""

from itertools import combinations

import pytest

import modelviz as mv
from modelviz.render.picture.draw import Picture
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import Options, frames_around
from support import SAMPLES, cli, report_of_text

torch = pytest.importorskip("torch")
nn = torch.nn


class Residual(nn.Module):
    def __init__(self, dilation=1, groups=1):
        super().__init__()
        self.conv = nn.Conv2d(8, 8, 3, padding=dilation, dilation=dilation, groups=groups)
        self.drop = nn.Dropout()
        self.mix = nn.Conv2d(8, 8, 1)

    def forward(self, x):
        return x + self.mix(self.drop(self.conv(x).relu()))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.paths = nn.ModuleList(
            nn.Sequential(nn.Conv2d(8, 2, 3, padding=rate, dilation=rate), nn.ReLU()) for rate in (1, 2, 4, 8)
        )

    def forward(self, x):
        return torch.cat([path(x) for path in self.paths], 1)


def picture(*blocks, **options):
    report = mv.check(nn.Sequential(*blocks), "f32[batch, 8, 16, 16]", witness=False)._report
    return Picture(report, Options(**{"style": "compact", **options}))


def mixed(**options):
    return picture(Residual(), Residual(), Branches(), Residual(), nn.Flatten(), layout="insets", **options)


def words(view):
    return [f"{box.title} {box.aside}".strip() for box in view.boxes]


def test_each_kind_of_block_is_drawn_once_and_its_boxes_have_its_letter():
    view = mixed().view
    assert [frame.title for frame in view.frames if frame.is_inset] == ["(a) Residual block", "(b) Branches"]
    marked = [box.title for box in view.boxes if box.title.startswith("(")]
    assert marked == ["(a) Residual block × 2", "(b) Branches", "(a) Residual block"]
    around = frames_around(view)
    assert all(around[link.source][:1] == around[link.target][:1] for link in view.links)
    ids = [each.id for each in (*view.boxes, *view.frames)]
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize("direction", ["top-down", "left-right"])
@pytest.mark.parametrize("width", [None, 300])
def test_insets_overlap_nothing(direction, width):
    drawn = mixed(direction=direction, width=width)
    layout = lay_out(drawn.view, drawn.options)
    outermost = [layout.boxes[box.id] for box in drawn.view.boxes if box.frame is None]
    outermost += [layout.frames[frame.id] for frame in drawn.view.frames if frame.parent is None]
    assert not any(a.overlaps(b) for a, b in combinations(outermost, 2))
    assert set(layout.routes) == set(drawn.view.links)


@pytest.mark.parametrize("format", ["svg", "dot", "mermaid"])
def test_every_format_has_the_insets(format):
    assert mixed(format=format).data.decode().count("(b) Branches") == 2


def test_insets_are_chosen_only_where_they_help():
    def has_insets(sample, **options):
        view = Picture(mv.check(SAMPLES / sample)._report, Options(**{"style": "compact", **options})).view
        return any(frame.is_inset for frame in view.frames)

    assert has_insets("resnet50.yaml") and not has_insets("transformer.yaml")
    for options in {"layout": "column"}, {"style": "detailed"}, {"depth": 1}, {"format": "html"}:
        assert not has_insets("resnet50.yaml", **options)


def test_copies_that_differ_in_dilation_fold_and_say_so():
    view = picture(*(Residual(2**n) for n in range(5)), nn.Flatten(), depth=0).view
    assert words(view)[1] == "Residual block × 5 dilation 1 to 16"


def test_branches_that_differ_in_dilation_stay_apart():
    said = " ".join(words(picture(Branches(), Residual(groups=8), depth=1).view))
    assert all(word in said for word in ("dilation 2", "dilation 4", "dilation 8", "depthwise"))


def test_a_compact_figure_has_no_dropout_and_merges_a_linear_layer():
    layers = nn.Linear(16, 4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2)
    assert [box.title for box in picture(*layers).view.boxes[1:]] == ["Linear, ReLU", "Linear", "Output"]
    assert "Dropout" in words(picture(*layers, style="detailed").view)


@pytest.mark.parametrize("name", ["0.mix", "mix", "Residual", "Flatten"])
def test_a_label_is_found_by_id_attribute_or_class(name):
    drawn = picture(Residual(), Branches(), nn.Flatten(), depth=1, labels=((name, "<Mine>"),))
    assert drawn.data.decode().count(">&lt;Mine&gt;</text>") == 1


def test_labels_are_given_by_flag_or_keyword_and_a_wrong_one_is_refused():
    model = SAMPLES / "gpt2.yaml"
    assert "Layer = f" in str(mv.draw(model, format="mermaid", labels={"decoder": "Layer = f"}))
    assert "Layer = f" in cli("render", model, "--format", "mermaid", "--label", "decoder=Layer = f").stdout
    for label, said in ("decodr=x", "decoder"), ("decoder", "needs a name and a text"):
        result = cli("render", model, "--format", "mermaid", "--label", label)
        assert result.exit_code == 2 and said in result.stderr


def test_hidden_messages_open_no_block_and_keep_the_status(tmp_path):
    text = """{"inputs": {"x": "i64[4]"}, "layers": ["pair", "relu"],
               "blocks": {"pair": {"inputs": ["x"], "layers": [{"op": "dense", "units": 2}, "tanh"]}}}"""
    report = report_of_text(text)
    assert Picture(report, Options(depth=0)).view.frames
    view = Picture(report, Options(depth=0, hide=("messages",))).view
    assert not (view.frames or view.messages or any(box.messages for box in view.boxes))
    (path := tmp_path / "model.json").write_text(text)
    result = cli("render", path, "--format", "mermaid", "--hide", "messages")
    assert result.exit_code == 1 and "error" not in result.stdout
