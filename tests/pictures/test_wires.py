"""Where boxes stand and how links run, in views that are written out box by box."""

from itertools import pairwise

import pytest
from pictures.geometry import flaws

from modelviz.render.picture.layout.column.assembly import column
from modelviz.render.picture.layout.column.rows import Plan
from modelviz.render.picture.layout.paths import Members
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.view import Box, Frame, Link, Options, View

COMPACT = Options(style="compact")


def view_of(*lines, shapes=None, frames=(), **changes):
    """Each line is a box and then its sources. `changes` has the fields of some boxes."""
    boxes, links = [], []
    for id, *sources in map(str.split, lines):
        box = Box(id, "layer", title=f"The {id} layer", family="weights", compact=True)
        box = box if sources else box._replace(family="input", is_input=True)
        box = box._replace(shape="sign", title="+", family="arithmetic") if id[0] == "+" else box
        boxes.append(box._replace(**changes.get(id, {})))
        links += (Link(s, id, shape=tuple((shapes or {}).get(s, "1 8 8").split())) for s in sources)
    return View("", "", tuple(boxes), tuple(frames), tuple(links), compact=True)


def laid(view):
    layout = lay_out(view, COMPACT)
    assert list(flaws(view, layout)) == []
    return layout


def route(layout, source, target):
    return next(points for link, points in layout.routes.items() if link[:2] == (source, target))


def xs(layout, ids):
    return [layout.boxes[id].centre[0] for id in ids.split()]


def crossings(layout):
    parts = [(k.source, *sorted(pair)) for k, points in layout.routes.items() for pair in pairwise(points)]
    return {
        (c[0], a[1])
        for one, a, b in parts
        for other, c, d in parts
        if one != other and a[0] < c[0] == d[0] < b[0] and c[1] < a[1] == b[1] < d[1]
    }


def test_skips_turn_into_the_side_of_a_box_which_grows_to_take_them():
    layout = laid(view_of("x", "a x", "b a", "c b", "d c", "join a b c d"))
    join = layout.boxes["join"]
    ends = [route(layout, source, "join")[-1] for source in "cba"]
    assert [x for x, _ in ends] == [join.right] * 3
    assert all(b - a >= 9 for a, b in pairwise([join.top, *(y for _, y in ends), join.bottom]))
    assert not crossings(layout)


def test_the_boxes_of_a_loop_keep_their_sides_for_the_arrow_back():
    view = view_of("x", "a x", "b a", "join a b")
    layout = laid(view._replace(returns=(Link("join", "a", "next step"),)))
    assert route(layout, "a", "join")[-1][1] == layout.boxes["join"].top


def test_a_block_continues_its_tokens_and_not_the_vector_that_conditions_it():
    block = {"shape": "block", "family": "attention"}
    lines = "t", "x", "time t", "patch x", "one time patch", "two time one"
    layout = laid(view_of(*lines, shapes={"time": "1 8"}, one=block, two=block, time={"shape": "block"}))
    assert len(set(xs(layout, "x patch one two"))) == 1
    assert len(route(layout, "time", "two")) == 3


def test_two_streams_that_feed_each_other_are_both_straight():
    lines = "x", "y", "a x y", "+a a x", "a2 +a", "b x y", "+b b y", "b2 +b"
    layout = laid(view_of(*lines, a={"family": "attention"}, b={"family": "attention"}))
    assert len(set(xs(layout, "x a +a a2"))) == len(set(xs(layout, "y b +b b2"))) == 1


def test_branches_change_places_to_avoid_a_crossing():
    lines = "x", "a x", "b x", "c a", "d x", "e b d", "f b x"
    assert not crossings(laid(view_of(*lines)))


def test_inputs_that_are_joined_stand_in_their_order():
    layout = laid(view_of(*"abcd", *(f"{id}1 {id}" for id in "abcd"), "join a1 b1 c1 d1"))
    assert xs(layout, "a b c d") == sorted(xs(layout, "a b c d"))


def test_the_main_path_stays_straight_through_a_frame_that_two_streams_enter():
    inside = {id: {"frame": "f"} for id in ("b1", "a2", "a3")}
    lines = "x", "b x", "a x", "a1 a", "b1 b", "a2 a1", "a3 a2", "b2 b1", "a4 a3", "join a4 b2"
    layout = laid(view_of(*lines, frames=[Frame("f", None, "F", "", 1, "")], **inside))
    assert len(set(xs(layout, "x a a1 a2 a3 a4 join"))) == 1


def test_a_norm_continues_its_tokens_whatever_the_batch_is_called():
    inside = {"frame": "f"}
    view = view_of(
        *("t", "x", "patch x", "time t", "scale time", "norm patch scale", "out norm"),
        shapes={"scale": "batch 8", "patch": "batch 8 8"},
        frames=[Frame("f", None, "F", "", 1, "")],
        time=inside,
        scale=inside,
        norm={**inside, "family": "norm"},
    )
    assert len(set(xs(laid(view), "x patch norm out"))) == 1


def pyramid(join):
    sizes = {f"{name}{level}": f"1 8 {64 >> level} {64 >> level}" for name in "cp" for level in range(4)}
    return view_of(
        *("x", "c0 x", "c1 c0", "c2 c1", "c3 c2", "p3 c3", "p2 p3 c2", "p1 p2 c1", "p0 p1 c0"),
        *(f"s{level} p{level}" for level in range(4)),
        *(f"{join} s0 s1 s2 s3", f"out {join}"),
        shapes=sizes | {f"s{level}": "1 8 64 64" for level in range(4)},
        c1={"title": "A layer with a longer title"},
    )


@pytest.mark.parametrize("join", ["concat", "+"])
def test_a_pyramid_whose_levels_are_resized_and_joined_has_three_even_columns(join):
    layout = laid(pyramid(join))
    for ids in "c0 c1 c2 c3", "p0 p1 p2 p3", "s0 s1 s2 s3":
        assert len({layout.boxes[id][::2] for id in ids.split()}) == 1
    assert xs(layout, "c0 p0 s0") == sorted(set(xs(layout, "c0 p0 s0")))
    assert len(route(layout, "s3", join)) == 2 and not crossings(layout)


def test_side_branches_from_many_rows_make_no_staircase():
    lines = [line for n in range(1, 7) for line in (f"a{n} a{n - 1}", f"tap{n} a{n}")]
    taps = " ".join(f"tap{n}" for n in range(1, 6))
    layout = laid(view_of("a0", *lines[:-1], "a7 a6", "a8 a7", "a9 a8", f"join {taps}"))
    assert len(set(xs(layout, "tap1 tap2 tap3 tap4"))) == 1 and not crossings(layout)


def test_a_tall_shortcut_does_not_stretch_the_path_beside_it():
    lines = "x", "a x", "b a", "c b", "short x", "+ c short"
    tall = laid(view_of(*lines, short={"details": ("one " * 20, "two " * 20)}))
    assert tall.height == laid(view_of(*lines)).height


def test_a_box_with_many_named_outputs_is_no_wider_than_their_names():
    view = view_of("x", "split x", *(f"{id} split" for id in "abcde"))
    links = [k._replace(label=f"output {k.target * 5}") if k.source == "split" else k for k in view.links]
    layout = laid(view._replace(links=tuple(links)))
    box, labels = layout.boxes["split"], layout.labels.values()
    assert all(box.left - 1 < label.left and label.right < box.right + 1 for label in labels)
    assert box.right - box.left < 1.3 * sum(label.right - label.left for label in labels)


def with_inset(overview, length, **fields):
    ids = [f"i{n}" for n in range(length)]
    lines = ids[0], *(f"{b} {a}" for a, b in pairwise(ids))
    frames = [Frame("inset", None, "(a) Block", "", 1, "", is_inset=True)]
    inset = view_of(*lines, frames=frames, **{id: {"frame": "inset", **fields} for id in ids})
    return inset._replace(boxes=overview.boxes + inset.boxes, links=overview.links + inset.links)


def chain(first, length):
    return [f"m0 {first}", *(f"m{n + 1} m{n}" for n in range(length))]


def test_an_inset_stands_in_the_corner_that_a_wide_overview_leaves_empty():
    layout = laid(with_inset(view_of(*"abcdef", *chain("a b c d e f", 20)), 16))
    assert layout.width <= 735 and layout.frames["inset"].bottom <= layout.boxes["m20"].bottom


def test_only_the_panel_that_has_to_gets_narrower_boxes():
    lines = [f"{arm}{n + 1} {arm}{n}" for n in range(20) for arm in "mn"]
    asides = {line.split()[0]: {"aside": "stride 2 · 1024×128×128"} for line in lines}
    overview = view_of("m0", "n0 m0", *lines, **asides)
    layout = laid(with_inset(overview, 12, aside="stride 2 · 1024×128×128"))
    assert layout.width <= 735 and layout.frames["inset"].top == layout.boxes["m0"].top
    assert [layout.boxes[id].bottom - layout.boxes[id].top for id in ("m5", "i5")] == [22, 36]


def test_a_narrow_box_takes_one_line_where_its_neighbours_are_wide_anyway():
    view = view_of(
        "x", "a x", "b a", a={"narrow": True, "aside": "8×8"}, b={"title": "A layer with a much longer title"}
    )
    a, b = (laid(view).boxes[id] for id in "ab")
    assert a.bottom - a.top == b.bottom - b.top


def test_a_sign_whose_value_has_two_labels_is_not_missed_by_either_line():
    view = view_of("x", "a x", "+ a x", "b +", "c +")
    links = [link._replace(label="to every block") if link.target == "b" else link for link in view.links]
    layout = laid(view._replace(links=tuple(links)))
    assert route(layout, "+", "b")[0] == route(layout, "+", "c")[0]


def test_a_first_box_grows_for_its_lines_although_an_equal_view_is_remembered():
    Members(view_of("x", "a x"))
    assert column(view_of("x", "a x"), Plan(first_height=60)).boxes["x"].bottom == 60


def u_net(*more):
    sizes = {f"{name}{level}": f"1 8 {64 >> level} {64 >> level}" for name in "cp" for level in range(4)}
    lines = "x", "c0 x", "c1 c0", "c2 c1", "c3 c2", "p3 c3", "p2 p3 c2", "p1 p2 c1", "p0 p1 c0"
    return view_of(*lines, *more, shapes=sizes)


def test_skips_that_would_tangle_a_u_make_it_a_column():
    view = u_net()
    strays = [Link(*ends.split()) for ends in ("c0 p2", "c0 p1", "c1 p3")]
    assert len(set(xs(laid(view), "c0 p0"))) == 2
    assert len(set(xs(laid(view._replace(links=(*view.links, *strays))), "c0 p0"))) == 1


def test_a_wide_head_above_the_short_arm_of_a_u_stays_on_the_page():
    heads = [f"h{n} top" for n in range(7)]
    layout = laid(u_net("a p0", "b a", "c b", "top c", *heads, "join " + " ".join(f"h{n}" for n in range(7))))
    assert min(box.left for box in layout.boxes.values()) >= 14


def test_a_line_that_leaves_a_frame_goes_on_straight():
    wide = {"frame": "f", "title": "A layer with a long title"}
    lines = "x", "a x", "b a", "c b", "d c", "join d a"
    layout = laid(view_of(*lines, frames=[Frame("f", None, "F", "", 1, "")], a=wide, b=wide))
    assert len(route(layout, "a", "join")) == 5


def climbs(layout):
    return [link for link, points in layout.routes.items() if any(b[1] < a[1] for a, b in pairwise(points))]


def tower(name, length):
    return [f"{name}0", *(f"{name}{n + 1} {name}{n}" for n in range(length))]


def test_a_part_that_feeds_the_main_path_at_several_places_is_no_tower():
    lines = *tower("s", 4), "t1 s0", "t2 t1", *tower("x", 1), "a x1 s4", "b a t2", "c b"
    attention = {"family": "attention"}
    assert not climbs(laid(view_of(*lines, a=attention, b=attention)))


def test_towers_that_meet_in_a_frame_stand_above_it():
    inside = {id: {"frame": "f"} for id in ("p", "q", "+")}
    lines = *tower("a", 3), *tower("b", 2), "p a3", "q b2", "+ p q"
    layout = laid(view_of(*lines, frames=[Frame("f", None, "Joint", "", 1, "")], **inside))
    assert xs(layout, "a3") < xs(layout, "+") < xs(layout, "b2") and not crossings(layout)


def test_a_head_that_takes_both_towers_stands_under_them_although_one_goes_on():
    layout = laid(view_of(*tower("a", 6), *tower("b", 9), "head a6 b2 b3 b4", "out head"))
    assert layout.boxes["head"].top > layout.boxes["b9"].bottom
    assert not climbs(layout) and not crossings(layout)


def test_heads_that_share_the_levels_of_a_pyramid_stand_in_one_row_under_it():
    view = u_net(*(f"s{n} p{n}" for n in range(3)), *(f"{head} s0 s1 s2" for head in "abc"))
    sizes = {link.source: link.shape for link in view.links}
    links = (link._replace(shape=sizes[link.source.replace("s", "p")]) for link in view.links)
    boxes = laid(view._replace(links=tuple(links))).boxes
    assert len({boxes[id].centre[1] for id in "abc"}) == 1 and boxes["a"].top > boxes["c3"].bottom
    assert len({boxes[f"s{n}"].centre[1] for n in range(3)}) == 1


def test_layers_on_the_way_from_several_levels_to_one_make_a_u_a_column():
    lines = "x", "c0 x", "c1 c0", "c2 c1", "r0 c0", "r1 c1", "r2 c2", "all r2 r1 r0"
    sizes = {f"{name}{level}": f"1 8 {64 >> level} {64 >> level}" for name in "cp" for level in range(3)}
    view = view_of(
        *lines, "p2 all c2", "p1 p2 c1", "p0 p1 c0", shapes=sizes | {"all": "1 8 64 64", "r2": "1 8 8 8"}
    )
    assert len(set(xs(laid(view), "c0 c2 p2 p0"))) == 1


@pytest.mark.parametrize(("shrinks", "arms"), [(True, 2), (False, 1)])
def test_nested_skips_in_an_inset_are_a_u_if_the_image_shrinks(shrinks, arms):
    u, overview = u_net(), view_of("in", "out in")
    links = (k if shrinks else k._replace(shape=("1", k.shape[2], "8", "8")) for k in u.links)
    boxes = *overview.boxes, *(box._replace(frame="inset") for box in u.boxes)
    frame = Frame("inset", None, "(a) Generator", "", 1, "", is_inset=True)
    layout = laid(u._replace(boxes=boxes, frames=(frame,), links=(*overview.links, *links)))
    assert len(set(xs(layout, "c0 c1 c2 p2 p1 p0"))) == arms


def test_blocks_that_refine_a_map_of_one_channel_stay_on_the_main_path():
    lines = "x", "a x", "map a", "one map a", "out1 one", "two one x", "out2 two"
    shapes = {"x": "1 8 8 8", "a": "1 8 8 8"} | dict.fromkeys(("map", "one", "two"), "1 1 8 8")
    layout = laid(view_of(*lines, shapes=shapes, one={"shape": "block"}, two={"shape": "block"}))
    assert len(set(xs(layout, "x a map one two out2"))) == 1


def test_the_work_behind_a_gate_does_not_bend_the_main_path():
    lines = "x", "a x", "b a", "c b", "pool b", "+gate pool x", "+ c +gate", "out +"
    shapes = {"pool": "1 8 1"}
    view = view_of(*lines, shapes=shapes, **{"+gate": {"title": "×"}})
    assert len(set(xs(laid(view), "x a b c + out"))) == 1


def test_a_side_stream_goes_on_through_its_block_and_not_through_a_lateral_layer():
    lines = *tower("m", 5), "s1 m0", "lateral s1", "s2 s1", "j m5 lateral", "join j s2"
    layout = laid(view_of(*lines, s1={"shape": "block"}, s2={"shape": "block"}))
    assert len(set(xs(layout, "s1 s2"))) == 1


def test_branches_leave_a_frame_in_the_order_in_which_they_are_needed():
    inside = {id: {"frame": "f"} for id in "abcd"}
    lines = "x", *(f"{id} x" for id in "abcd"), *(f"{id}1 {id}" for id in "abcd")
    lines += "m d1", "n m c1", "o n b1", "p o a1"
    assert not crossings(laid(view_of(*lines, frames=[Frame("f", None, "F", "", 1, "")], **inside)))


def test_equal_boxes_side_by_side_are_equally_wide():
    same = {id: {"title": "Linear"} for id in "abc"}
    layout = laid(
        view_of("x", "a x", "b x", "c x", "join a b c", join={"title": "A long title " * 2}, **same)
    )
    assert len({layout.boxes[id].right - layout.boxes[id].left for id in "abc"}) == 1


def test_towers_that_enter_a_frame_at_many_depths_are_a_column():
    inside = {id: {"frame": "f"} for id in "pqrs"}
    lines = *tower("a", 3), *tower("b", 5), "p b5", "q p a3", "r q b4", "s r b3"
    layout = laid(view_of(*lines, frames=[Frame("f", None, "Decoder", "", 1, "")], **inside))
    assert len(set(xs(layout, "b0 b5 p s"))) == 1 and not climbs(layout)


def test_a_line_that_passes_a_box_of_a_u_by_keeps_clear_of_the_skips():
    view = u_net("a p0", "b a")
    layout = laid(view._replace(links=(*view.links, Link("p2", "p0"))))
    assert not crossings(layout)
    assert max(x for x, _ in route(layout, "p2", "p0")) > layout.boxes["p1"].right


def test_the_arrow_back_in_a_loop_takes_the_side_that_no_line_enters_by():
    inside = {id: {"frame": "f"} for id in ("a", "b", "c", "sum", "d")}
    lines = "x", "m x", "n m", "side x", "a n", "b a side", "c b", "sum b", "d c sum"
    view = view_of(*lines, frames=[Frame("f", None, "Step", "", 4, "", loops=True)], **inside)
    assert not crossings(laid(view._replace(returns=(Link("sum", "a", "next step"),))))
