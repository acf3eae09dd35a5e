"""Pictures of well-known models, held to what their papers' figures show."""

import re
from functools import cache
from xml.etree import ElementTree

import pytest
from pictures.geometry import flaws

from modelviz.render.picture.draw import draw
from modelviz.render.picture.fold.folding import fold
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import DIRECTIONS, STYLES, Options
from support import ROOT, report_of, report_of_text

PAPERS = {path.stem: path for path in (ROOT / "tests/cases/papers").glob("*.*")}


@cache
def paper(name):
    return report_of(PAPERS[name])


def drawn(name, **options):
    view = fold(paper(name), Options(**options))
    return view, lay_out(view, Options(**options))


def box(view, id):
    return next(each for each in view.boxes if each.id == id)


@pytest.mark.parametrize("name", sorted(PAPERS))
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_each_fits_its_page_unshrunk_with_plain_titles(name, style, direction):
    view, layout = drawn(name, style=style, direction=direction)
    assert layout.scale == 1 and layout.width <= (900 if direction == "top-down" else 1400)
    assert layout.height <= (1100 if style == "compact" else 2000)
    assert list(flaws(view, layout)) == []
    titles = [each.title for each in (*view.boxes, *view.frames)]
    assert [title for title in titles if re.search(r"^\d+$|^\d+/|@|…|_\d+$", title)] == []


def test_no_text_of_a_compact_picture_is_under_10_px():
    svg = ElementTree.fromstring(draw(paper("clip"), Options(style="compact", legend=True, title="CLIP")))
    assert min(float(text.get("font-size")) for text in svg.iterfind(".//{*}text")) >= 10


def test_the_transformer_is_two_straight_towers():
    view, layout = drawn("transformer")
    encoder, decoder = layout.frames["encoder"], layout.frames["decoder"]
    assert encoder.right < decoder.left and decoder.top < encoder.bottom
    for tower in "encoder", "decoder":
        assert len({layout.boxes[b.id].centre[0] for b in view.boxes if b.id.startswith(tower)}) == 1


def test_a_column_is_drawn_on_request():
    _, layout = drawn("transformer", layout="column")
    assert layout.frames["encoder"].bottom < layout.frames["decoder"].top


def test_clips_equal_blocks_look_equal_and_each_sum_has_two_arrows():
    view, layout = drawn("clip", depth=2)

    def arrangement(tower):
        places = [layout.boxes[b.id].centre for b in view.boxes if b.frame == f"{tower}/transformer"]
        return [(x - places[0][0], y - places[0][1]) for x, y in places]

    assert len(arrangement("I")) == 8 and arrangement("I") == arrangement("T")
    signs = [each.id for each in view.boxes if each.shape == "sign"]
    assert len(signs) == 6
    for sign in signs:
        assert len({route[-1] for link, route in layout.routes.items() if link.target == sign}) == 2


@pytest.mark.parametrize("style", STYLES)
def test_one_inception_module_is_open(style):
    assert [frame.id for frame in drawn("inception", style=style)[0].frames] == ["3a"]


def test_a_flat_diffusion_model_is_a_u_with_level_skips():
    view, layout = drawn("ddpm")
    at = {each.title: layout.boxes[each.id].centre for each in view.boxes}
    for down, up in ("down 1", "up 3"), ("down 2", "up 2"), ("down 3", "up 1"):
        assert at[down][0] < at["middle"][0] < at[up][0]
        assert at[down][1] == at[up][1] < at["middle"][1]


def test_fpn_is_a_pyramid_with_sizes_under_its_condition():
    view, layout = drawn("fpn")
    for level in 2, 3, 4:
        xs, ys = zip(*(layout.boxes[f"{column}{level}"].centre for column in "CLMP"))
        assert list(xs) == sorted(xs) and len(set(ys)) == 1
    assert box(view, "up5").templates == ("f32[batch, 256, H//16, W//16]",)


def test_closed_twins_say_that_they_share():
    view, _ = drawn("siamese", depth=0)
    assert "shared" in box(view, "a").details and "shares a" in box(view, "b").details


def test_a_named_sum_keeps_its_name_unless_it_is_a_residual():
    assert (box(drawn("vae")[0], "z").title, box(drawn("vae")[0], "z").aside) == ("+", "z")
    assert box(drawn("moe")[0], "decoder/0/h").aside == ""


def test_a_bidirectional_layer_names_what_it_wraps():
    assert "bidirectional LSTM 256" in box(drawn("seq2seq")[0], "encoder").details


def test_equal_experts_are_one_stack():
    assert [each.title for each in drawn("moe")[0].boxes if each.stacked] == ["expert × 8"]


def test_a_compact_box_has_a_shape_only_where_it_changes():
    view, _ = drawn("inception", style="compact")
    assert not any(each.details or each.templates for each in view.boxes)
    assert [box(view, id).aside for id in ("4a", "4b")] == ["inception · 512×14×14", "inception"]


def test_a_compact_picture_that_is_too_tall_goes_on_in_a_second_column():
    layers = ", ".join(f"{{op: dense, units: {units}}}" for units in range(1, 41))
    options = Options(style="compact")
    layout = lay_out(
        fold(report_of_text(f"inputs: {{x: 'f32[1, 8]'}}\nlayers: [{layers}]"), options), options
    )
    assert layout.height <= 1100 and layout.boxes["dense_39"].left > layout.boxes["x"].right


@pytest.mark.parametrize("width", [500, 800])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_width_is_the_most(width, direction):
    svg = ElementTree.fromstring(draw(paper("transformer"), Options(direction=direction, width=width)))
    assert int(svg.get("width").removesuffix("px")) <= width
