"""Where boxes stand and how links run, in views that are written out box by box."""

from itertools import pairwise

from pictures.geometry import flaws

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
