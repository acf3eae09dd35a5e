"""The HTML page, in a real browser. The fixture `visit` fails any test whose page makes a request."""

import json
import random
import re
import shutil
from itertools import combinations, pairwise

import pytest

from modelviz.render.picture.draw import draw
from modelviz.render.picture.formats.html import sheet
from modelviz.render.picture.view import Options
from publish.page_tools import heading, in_sight, node, press
from support import ROOT, SAMPLES, cli, need_module, process, report_of

FAULTY = """\
inputs:
  x: f32[batch, 8]
blocks:
  inner:
    inputs: [x]
    layers:
      - {name: wide, op: dense, units: 16}
      - {name: wrong, op: dense, in_features: 99, units: 8}
  outer:
    inputs: [x]
    layers: [tanh, {name: deep, op: inner}]
layers:
  - {name: tall, op: dense, units: 8}
"""
FAULTY += "".join(f"  - {{op: dense, units: {units}}}\n" for units in range(20, 50))
FAULTY += "  - {name: last, op: outer}\n"

BRANCHED = """\
inputs: {a: 'f32[4, 8]', b: 'f32[4, 8]', mask: 'f32[4, 8]'}
blocks:
  pair:
    inputs: [x, y]
    layers:
      - {name: l, op: dense, units: 8, inputs: x}
      - {name: r, op: dense, units: 8, inputs: y}
      - {name: s, op: relu}
    outputs: {left: l, right: s}
  tower:
    inputs: [x, m]
    layers:
      - {name: p, op: pair, inputs: [x, m]}
      - {op: add, inputs: [p.left, p.right]}
      - {op: multiply, inputs: [add_0, m]}
  a_small_block_with_a_name_much_longer_than_what_it_holds:
    inputs: [x]
    layers: [relu, tanh]
layers:
  - {name: one, op: tower, inputs: [a, mask], repeat: 3}
  - {name: two, op: pair, inputs: [b, mask]}
  - {name: three, op: a_small_block_with_a_name_much_longer_than_what_it_holds, inputs: b}
  - {name: best, op: top_k, k: 8, inputs: two.right}
  - {op: concatenate, inputs: [one, two.left, three, best.values], axis: -1}
"""


def test_search_opens_the_way_to_a_node_and_shows_its_details(drawn, visit):
    page = visit(drawn("gpt2.yaml", "--depth", "0"))
    assert not node(page, "decoder/0/mlp/up").is_visible()
    page.fill("#search", "dense 3072")
    assert page.locator("#results li > :first-child").all_inner_texts() == ["decoder/0/mlp/up"]
    page.click("#results li")
    assert in_sight(page, "decoder/0/mlp/up")
    details = page.inner_text("#details")
    facts = ["dense", "units", "f32[batch, seq, 768]", "f32[batch, seq, 3072]", "f32[768, 3072]", "2,362,368"]
    assert all(fact in details for fact in [*facts, "12 times", "gpt2.yaml:11", "units: 4*width"])
    page.click("#details .link")
    assert heading(page) == "decoder/0/layer_norm_1"
    page.fill("#search", "decoder/7/attention")
    assert page.locator("#results li > :first-child").all_inner_texts() == ["decoder/7/attention"]
    page.fill("#search", "nothing of the kind")
    assert page.inner_text("#count") == "0 matches"


def test_each_block_opens_and_closes_by_itself(drawn, visit):
    page = visit(drawn("resnet50.yaml", "--depth", "0"))
    page.click("#fit")
    start = node(page, "logits").bounding_box()
    node(page, "stage2").dblclick()
    assert [node(page, f"stage{n}").is_visible() for n in (1, 2, 3, 4)] == [True, False, True, True]
    assert node(page, "stage2/entry").is_visible() and not node(page, "stage2/entry/reduce").is_visible()
    assert node(page, "logits").bounding_box()["y"] > start["y"] + 50
    page.locator(".switch:visible").nth(1).click()
    assert node(page, "stage2").is_visible() and node(page, "logits").bounding_box() == pytest.approx(start)


def test_a_diagnostic_jumps_to_its_node(drawn, visit):
    page = visit(drawn(FAULTY))
    page.click("#close-all")
    assert not in_sight(page, "last/deep/wrong")
    page.click("#diagnostics button")
    assert in_sight(page, "last/deep/wrong") and heading(page) == "last/deep/wrong"
    assert "error[size-mismatch]" in page.inner_text("#details .finding")
    page.click("#details .finding .link")
    assert heading(page) == "last/deep/wide"


def test_everything_works_from_the_keyboard(drawn, visit):
    page = visit(drawn(FAULTY))
    press(page, "Tab", "Tab", "Enter")  # past Open all, to Close all
    press(page, *["Tab"] * 3, "ArrowDown", "ArrowDown")
    assert heading(page) == "tall"
    press(page, "End")
    assert heading(page) == "last" and in_sight(page, "last")
    press(page, "Enter", "ArrowDown", "ArrowDown", "ArrowRight")
    assert heading(page) == "last/deep" and node(page, "last/deep/wide").is_visible()
    active = page.locator("#" + page.get_attribute("#picture", "aria-activedescendant"))
    assert active.get_attribute("aria-expanded") == "true"
    press(page, "ArrowLeft", "ArrowLeft", "ArrowLeft")
    assert heading(page) == "last" and node(page, "last").is_visible()
    page.keyboard.type("/tall")
    press(page, "Enter")
    assert heading(page) == "tall" and in_sight(page, "tall")
    before = node(page, "tall").bounding_box()
    press(page, "Shift+ArrowDown", "+")
    after = node(page, "tall").bounding_box()
    assert after["y"] < before["y"] and after["width"] == pytest.approx(before["width"] * 1.25, abs=1)
    press(page, "n")
    assert heading(page) == "last/deep/wrong" and in_sight(page, "last/deep/wrong")
    press(page, "Escape", "0")
    assert heading(page) == "model" and in_sight(page, "x") and in_sight(page, "last/deep/wrong")
    press(page, *["Tab"] * 6, "Enter")  # past the five buttons on the picture, to the list of diagnostics
    assert heading(page) == "last/deep/wrong"


def test_the_mouse_pans_and_zooms_and_themes_switch(drawn, visit):
    page = visit(drawn("gpt2.yaml", "--theme", "auto"))
    start = node(page, "embed").bounding_box()
    page.mouse.move(start["x"] + 9, start["y"] + 9)
    page.mouse.down()
    page.mouse.move(start["x"] + 109, start["y"] + 59, steps=2)
    page.mouse.up()
    assert node(page, "embed").bounding_box() == pytest.approx(
        {**start, "x": start["x"] + 100, "y": start["y"] + 50}
    )
    assert heading(page) == "gpt2"
    page.dispatch_event("#picture", "wheel", {"deltaY": -20, "ctrlKey": True})
    assert node(page, "embed").bounding_box()["width"] > start["width"] * 1.2

    def fill():
        return node(page, "embed").locator("rect").evaluate("(rect) => getComputedStyle(rect).fill")

    light = fill()
    page.emulate_media(color_scheme="dark")
    assert fill() != light
    page.click("#theme")
    assert fill() == light


MEASURE = """(choices) => choices.map((open) => {
  blocks.forEach((block, index) => (block.open = open[index]));
  refresh();
  const sheet = byId("sheet").getScreenCTM().inverse();
  const shown = items.filter((item) => item.shownAs === item && !item.open && !item.fork);
  const boxes = shown.map((item) => {
    const sides = [...faceOf(item).querySelectorAll("rect")].filter((rect) => rect.getBBox().width > 16).map((rect) => {
      const { left, top, right, bottom } = rect.getBoundingClientRect();
      const corners = [new DOMPoint(left, top), new DOMPoint(right, bottom)].map((p) => p.matrixTransform(sheet));
      return corners.flatMap((p) => [p.x, p.y]);
    });
    return [0, 1, 2, 3].map((side) => (side < 2 ? Math.min : Math.max)(...sides.map((each) => each[side])));
  });
  const lines = links.filter((link) => link.points).map((link) => [
    shown.indexOf(link.source.shownAs), shown.indexOf(link.target.shownAs),
    link.line.getAttribute("d"), link.head.getAttribute("points"),
  ]);
  return [boxes, lines];
})"""


def overlap(a, b, slack=1.5):
    return all(a[axis] + slack < b[axis + 2] and b[axis] + slack < a[axis + 2] for axis in (0, 1))


@pytest.mark.parametrize("direction", ["top-down", "left-right"])
@pytest.mark.parametrize(
    "model", ["resnet50.yaml", "unet.yaml", "llama-7b.yaml", BRANCHED], ids=lambda m: m[:6]
)
def test_any_set_of_open_blocks_is_a_sound_picture(model, direction, drawn, visit):
    page = visit(drawn(model, "--direction", direction))
    count, chance = page.evaluate("blocks.length"), random.Random(0)
    assert count > 1
    choices = [[chance.random() < share for _ in range(count)] for share in (0, 1, *[0.5, 0.7] * 6)]
    along = direction == "top-down"
    for boxes, lines in page.evaluate(MEASURE, choices):
        assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
        assert {end for line in lines for end in line[:2]} >= set(range(len(boxes)))
        for source, target, path, head in lines:
            pairs = re.findall(r"([-\d.e]+),([-\d.e]+)", f"{path} {head.partition(' ')[0]}")
            points = [(float(x), float(y)) for x, y in pairs]
            for end, point in (source, points[0]), (target, points[-1]):
                assert end < 0 or overlap(boxes[end], point * 2, slack=-2), "a link hangs loose"
            for a, b in pairwise(points):
                assert b[along] >= a[along] - 0.01, "a link runs backwards"
                assert min(abs(a[0] - b[0]), abs(a[1] - b[1])) < 0.2, "a link is slanted"
                stretch = (*map(min, a, b), *map(max, a, b))
                assert not any(overlap(box, stretch) for box in boxes), "a link runs through a box"


NAMES = [
    "<script>",
    "</script><img src=x onerror=alert(1)>",
    "<!--",
    'a"b',
    "end",
    "%%",
    "\\N",
    "x:y",
    "模型",
]
NAMES += ["$title", "&amp;", "__proto__"]


def test_names_stay_text(drawn, visit):
    names = [name.replace("/", "") for name in NAMES]  # a layer's name can't hold one
    layers = [{"name": name, "op": "dense", "units": index + 1} for index, name in enumerate(names)]
    layers.append({"op": NAMES[1]})
    model = {"name": NAMES[1], "inputs": {"x": "f32[4, 8]"}, "layers": layers}
    page = visit(drawn(json.dumps(model, indent=1, ensure_ascii=False)))
    assert page.title() == page.text_content("h1") == NAMES[1]
    assert set(names) <= set(page.locator(".node text").all_text_contents())
    assert NAMES[1] in page.text_content("#diagnostics")
    for name in names:
        page.fill("#search", name)
        assert page.locator("#results li span").first.text_content() == name
        press(page, "Enter")
        assert heading(page) == name
    assert page.locator("script").count() == 2 and page.locator("img").count() == 0


@pytest.mark.parametrize("sample", ["gpt2.yaml", "gpt2.py", "broken/three-faults.yaml"])
def test_the_bytes_depend_on_neither_folder_nor_process(sample, tmp_path, monkeypatch):
    copy = shutil.copy(SAMPLES / sample, tmp_path)
    here = cli("render", copy, "--format", "html", "-o", "-").stdout
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    assert process("render", sample, "--format", "html", "-o", "-", cwd=SAMPLES).stdout == here
    assert tmp_path.name not in here and not re.search(r"https?:|\b(src|href)=|url\(|@import", here)


def test_a_page_is_stale_once_its_source_lines_move(drawn, tmp_path):
    page = drawn(FAULTY)
    (tmp_path / "model.yaml").write_text(f"# a comment\n{FAULTY}")
    assert cli("render", tmp_path / "model.yaml", "-o", page, "--exit-zero", "--check").exit_code == 1


def test_a_page_is_stale_once_an_option_changes_that_no_box_shows(drawn, tmp_path):
    page = drawn(
        "vars: {small: 0.1}\ninputs:\n  x: f32[4, 8]\nlayers: [{op: layer_norm, epsilon: small, repeat: 2}]\n"
    )
    check = "render", tmp_path / "model.yaml", "-o", page, "--check"
    assert (cli(*check).exit_code, cli(*check, "--set", "small=0.2").exit_code) == (0, 1)


def test_a_long_repeat_makes_the_page_no_larger(drawn):
    short = drawn("gpt2.yaml").stat().st_size
    assert drawn("gpt2.yaml", "--set", "depth=1000").stat().st_size < short + 500 < 100_000


def test_past_the_layout_limit_every_node_can_still_be_found(drawn, visit, monkeypatch):
    monkeypatch.setattr(sheet, "LAYOUT", sheet.LAYOUT._replace(boxes=20))
    layers = "".join(f"  - {{op: dense, units: {units + 1}}}\n" for units in range(90))
    page = visit(drawn(f"inputs:\n  x: f32[4, 8]\nlayers:\n{layers}"))
    assert "limit" in page.inner_text("#notice")
    page.keyboard.type("/dense_43")
    press(page, "Enter")
    assert heading(page) == "dense_43" and "f32[4, 44]" in page.inner_text("#details")


def test_a_fault_of_no_node_is_listed_too(drawn, visit):
    page = visit(drawn("inputs:\n  x: f32[4]\nlayers: [relu]\noutptus: [x]\n"))
    press(page, "n")
    assert "error[unknown-key]" in page.inner_text("#details .finding")


CASES = ROOT / "tests/cases/pictures"


def test_the_address_names_the_selection_and_survives_a_reload_and_back(drawn, visit):
    page = visit(drawn("gpt2.yaml", "--depth", "0"))
    node(page, "embed").click()
    page.fill("#search", "decoder/7/mlp/up")
    press(page, "Enter")
    assert page.url.endswith("#decoder/7/mlp/up")
    page.reload()
    page.wait_for_function("() => selected")
    assert heading(page) == "decoder/7/mlp/up" and in_sight(page, "decoder/0/mlp/up")
    for name in "embed", "gpt2":
        page.go_back()
        page.locator("#details h2", has_text=name).wait_for()
    page.evaluate("location.hash = 'decoder/99/attention'")
    page.get_by_text("This model has no node decoder/99/attention").wait_for()


def test_search_gives_the_true_twin_and_says_so(drawn, visit):
    page = visit(drawn("resnet50.yaml"))
    page.fill("#search", "stage3/body/2/filter")
    assert "Copy 2 is drawn as copy 0" in page.locator("#results li").first.inner_text()
    press(page, "Enter")
    assert in_sight(page, "stage3/body/0/filter") and "Copy 2 is drawn as copy 0" in page.inner_text(
        "#details"
    )
    page.fill("#search", "stage3/body/99/filter")
    assert page.inner_text("#count") == "0 matches"
    page.fill("#search", "stride")
    assert page.locator("#results li span").first.inner_text() == "stem"


FIRST_MATCHES = """(ids) => ids.map((id) => {
  const [first] = matches(id), drawn = first?.drawn ?? first;
  return [first?.name, drawn?.kind, first?.why];
})"""


MODULES = {
    "unet.py": ("UNet", {"image": "f32[1, 3, 32, 32]"}),
    "trains_badly.py": ("Classifier", {"words": "i64[batch, n]", "labels": "i64[batch]"}),
}


def needs_for(sample):
    return "torch" if sample.name in MODULES else "transformers" if sample.name == "config.json" else None


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(path, id=path.name, marks=[pytest.mark.slow] if needs_for(path) else [])
        for path in sorted(SAMPLES.rglob("*.*"))
        if path.suffix in (".yaml", ".json", ".py")
    ],
)
def test_search_finds_every_node_of_every_sample_first(sample, visit, tmp_path):
    need_module(needs_for(sample) or "json")
    name, inputs = MODULES.get(sample.name, (None, {}))
    report = report_of(f"{sample}:{name}" if name else sample, inputs)
    (path := tmp_path / "page.html").write_bytes(draw(report, Options("html")))
    found = visit(path).evaluate(FIRST_MATCHES, list(report.nodes))
    for (id, entry), (name, kind, why) in zip(report.nodes.items(), found):
        assert name == id and (entry.node.plumbing if why == "hidden" else kind == entry.node.op.kind)


def test_search_finds_the_names_of_options_and_tensors(drawn, visit):
    page = visit(drawn("gpt2.yaml"))
    page.fill("#search", "causal")
    assert page.locator("#results li > :first-child").all_inner_texts() == ["decoder/0/attention"]
    page = visit(drawn("inputs: {x: 'f32[4]'}\nlayers: [relu, tanh]\noutputs: {verdict: tanh_0}"))
    page.fill("#search", "verdict")
    assert page.locator("#results li > :first-child").all_inner_texts() == ["tanh_0"]


def test_an_origin_leads_to_the_copy_that_gave_the_value(drawn, visit):
    page = visit(drawn(str(CASES / "late-copy.yaml")))
    press(page, "n")
    page.click("#details .finding .link")
    assert heading(page) == "down/6/conv" and in_sight(page, "down/6/conv")
    assert "f32[batch, 8, 2, 2]" in node(page, "down/6/conv").text_content()


def test_an_input_names_the_last_copy_of_a_repeat(drawn, visit):
    page = visit(drawn(str(CASES / "shrinking.yaml"), "--depth", "0"))
    node(page, "head").click()
    assert page.locator("#details .row").first.inner_text().split("\n") == [
        "down/3/pool",
        "f32[batch, 8, 4, 4]",
    ]
    page.click("#details .link")
    assert heading(page) == "down/3/pool" and "f32[batch, 8, 4, 4]" in page.inner_text("#details")


def test_a_count_says_whether_it_is_of_one_copy_or_of_all(drawn, visit):
    page = visit(drawn("gpt2.yaml"))
    node(page, "decoder/0/attention").click()
    details = page.inner_text("#details")
    assert re.search(r"in one copy\s+2,362,368\s+trainable in all 12 copies\s+28,348,416", details)


def test_the_page_follows_the_systems_theme_by_default(drawn, visit):
    page = visit(drawn("bigram.yaml"))
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == scheme


def test_no_scrolling_leaves_the_picture_blank_and_the_selection_stays_in_view(drawn, visit):
    page = visit(drawn("resnet50.yaml", "--depth", "0"))
    ids = [each.get_attribute("data-id") for each in page.locator(".node:visible").all()]
    for x, y in (0, 9000), (9000, 0), (-30000, -30000):
        page.dispatch_event("#picture", "wheel", {"deltaX": x, "deltaY": y})
        assert any(in_sight(page, id, slack=1) for id in ids)
    page.keyboard.type("/logits")
    press(page, "Enter")
    page.click("#open-all")
    assert in_sight(page, "logits")
    press(page, "+", "+", "+")
    assert in_sight(page, "logits")
    page.set_viewport_size({"width": 900, "height": 420})
    page.wait_for_function("() => camera.onScreen(selected.item.at, 1)[1] < picture.clientHeight")


def test_n_goes_on_from_the_selected_error(drawn, visit):
    page = visit(drawn("broken/three-faults.yaml"))
    _, second, third = (each.get_attribute("data-id") for each in page.locator(".node.error").all())
    page.click("#fit")
    node(page, second).click()
    press(page, "n")
    assert heading(page) == third


def test_on_a_phone_a_layers_details_are_in_sight_and_no_button_covers_the_picture(drawn, visit):
    page = visit(drawn("broken/three-faults.yaml"))
    page.set_viewport_size({"width": 390, "height": 844})
    page.click("#fit")
    page.locator(".node.error").last.click()
    title, picture = page.locator("#details h2").bounding_box(), page.locator("#picture").bounding_box()
    assert picture["y"] + picture["height"] <= page.locator("#zoom").bounding_box()["y"] + 0.5
    assert picture["y"] + picture["height"] < title["y"] < 844 - 200
