"""Pictures of well-known models, held to what their papers' figures show."""

import re
from functools import cache
from xml.etree import ElementTree

import pytest
from pictures.geometry import flaws, lies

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
    assert layout.scale == 1 and layout.width <= (
        1400 if (direction, style) == ("left-right", "detailed") else 900
    )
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
    assert [box(view, id).aside for id in ("4a", "4b")] == ["512×14×14", ""]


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


def test_branches_stand_in_the_models_order():
    _, layout = drawn("inception")
    xs = [layout.boxes[f"3a/{branch}"].centre[0] for branch in ("b1", "b2", "b3", "b4")]
    assert xs == sorted(xs)


@pytest.mark.parametrize("name", ["siamese", "transformer"])
def test_towers_that_begin_alike_are_level(name):
    view, layout = drawn(name)
    a, b = ("a/", "b/") if name == "siamese" else ("src_", "tgt_")
    ids = [each.id for each in view.boxes if each.id.startswith(a) and each.id != "src_mask"]
    assert len(ids) > 3
    assert [layout.boxes[id].centre[1] for id in ids] == [
        layout.boxes[b + id.removeprefix(a)].centre[1] for id in ids
    ]


def test_twins_leave_their_towers_alike():
    view, layout = drawn("siamese")
    sign = next(each.id for each in view.boxes if each.shape == "sign")
    starts = [(link.source, route[0]) for link, route in layout.routes.items() if link.target == sign]
    assert [at[1] == layout.boxes[id].bottom for id, at in starts] == [True, True]


def test_a_name_of_a_letter_or_two_follows_its_class():
    assert [frame.title for frame in drawn("siamese")[0].frames] == ["twin a", "twin b"]
    assert box(drawn("inception")[0], "4a").title == "inception 4a"


def test_rows_close_up_to_make_room_for_swins_block_and_its_count_is_no_product():
    assert [frame.title for frame in drawn("swin")[0].frames] == ["Stage 3 (× 3)", "W-MSA"]


def test_where_no_block_recurs_each_small_one_opens():
    assert [frame.id for frame in drawn("vae")[0].frames] == ["encoder", "decoder"]


def test_a_time_embeddings_links_are_finer_than_the_skips():
    svg = ElementTree.fromstring(draw(paper("ddpm"), Options()))
    widths = {
        ("time_embedding" in edge.get("data-source"), edge.find("{*}path").get("stroke-width"))
        for edge in svg.iterfind(".//{*}g[@class='edge']")
        if edge.get("data-source") != "t"
    }
    assert widths == {(True, "0.75"), (False, "1.25")}


def test_a_link_from_the_row_above_runs_straight_into_a_frame():
    view, layout = drawn("clip", direction="left-right", style="compact")
    fork = next(b.id for b in view.boxes if b.shape == "fork" and b.frame == "I/transformer")
    (route,) = (route for link, route in layout.routes.items() if link.target == fork)
    assert route[-2][0] < layout.frames["I/transformer"].left and route[-2][1] == route[-1][1]


def test_what_follows_a_wrapped_frame_is_level_with_its_last_row():
    view, layout = drawn("swin", direction="left-right", style="compact")
    first, *_, last = (layout.boxes[b.id] for b in view.boxes if b.frame == "Stage 3/0/W-MSA")
    assert first.centre[1] < last.centre[1] == layout.boxes["Stage 3/0/SW-MSA"].centre[1]


def test_a_plain_block_closes_where_it_would_break_a_residual_block_across_rows():
    def stacks(direction):
        view, _ = drawn("moe", style="compact", direction=direction, layout="column")
        return [frame.title for frame in view.frames]

    assert stacks("top-down") == ["decoder × 32", "moe", "expert × 8"]
    assert stacks("left-right") == ["decoder × 32", "moe"]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_neck_opens_as_a_pyramid_with_the_head_after_it(style, direction):
    report = report_of_text("""
        inputs: {x: "f32[2, 64, 64, 3]"}
        blocks:
          body:
            layers:
              - {name: c2, op: conv, filters: 8, strides: 2}
              - {name: c3, op: conv, filters: 8, strides: 2}
              - {name: c4, op: conv, filters: 8, strides: 2}
            outputs: {c2: c2, c3: c3, c4: c4}
          neck:
            inputs: [c2, c3, c4]
            layers:
              - {name: m4, op: conv, filters: 4, inputs: c4}
              - {name: u4, op: upsample, scale_factor: 2}
              - {name: l3, op: conv, filters: 4, inputs: c3}
              - {name: m3, op: add, inputs: [u4, l3]}
              - {name: u3, op: upsample, scale_factor: 2}
              - {name: l2, op: conv, filters: 4, inputs: c2}
              - {name: m2, op: add, inputs: [u3, l2]}
              - {name: p6, op: conv, filters: 4, inputs: m4}
            outputs: {m2: m2, m3: m3, m4: p6}
        layers:
          - {name: body, op: body}
          - {name: neck, op: neck, inputs: [body.c2, body.c3, body.c4]}
          - {name: head, op: custom, gives: "f32[2, 4]", inputs: [neck.m2, neck.m3, neck.m4]}
    """)
    options = Options(style=style, direction=direction)
    view = fold(report, options)
    layout = lay_out(view, options)
    assert [*flaws(view, layout), *lies(view, report, options)] == []
    at = {id: rect.centre for id, rect in layout.boxes.items()}
    along = int(at["x"][0] == at["body/c2"][0])  # a pyramid that is too long for a row stands upright
    at = {id: point[along] for id, point in at.items()}
    assert at["body/c2"] == at["neck/m2"] < at["body/c3"] == at["neck/m3"] < at["head"]


def test_a_link_from_the_side_of_a_frame_keeps_to_that_side():
    _, layout = drawn("vae")
    (route,) = (route for link, route in layout.routes.items() if link[:2] == ("encoder/mu", "z"))
    assert min(x for x, _ in route) > layout.boxes["std"].centre[0] < layout.boxes["encoder/mu"].left
