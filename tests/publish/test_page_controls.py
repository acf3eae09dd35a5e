"""Saving and printing the HTML page, finding one's way in it, and using it on a phone."""

import struct
import subprocess
from xml.etree import ElementTree

from modelviz.render.picture.theme import DARK
from publish.page_tools import heading, in_sight, node
from support import need_program


def saved(page, kind):
    with page.expect_download() as download:
        page.click(f"#save-{kind}")
    assert download.value.suggested_filename == f"resnet50.{kind}"
    return download.value.path().read_bytes()


def test_the_picture_is_saved_with_the_blocks_that_are_open(drawn, visit):
    page = visit(drawn("resnet50.yaml", "--depth", "0", "--theme", "dark"))
    page.click("#fit")
    node(page, "stage2").dblclick()
    svg = ElementTree.fromstring(saved(page, "svg"))
    ids = {each.get("data-id") for each in svg.iter()}
    assert {"stage1", "stage2/entry", "logits"} <= ids and not {"stage1/entry", "stage2/entry/reduce"} & ids
    assert svg[0].get("fill") == DARK.colour("paper")
    assert DARK.colour("text") in {each.get("fill") for each in svg.iterfind(".//{*}text")}
    png = saved(page, "png")
    size = tuple(int(2 * float(svg.get(side))) for side in ("width", "height"))
    assert png[1:4] == b"PNG" and struct.unpack(">II", png[16:24]) == size and len(png) > 30_000


def test_a_printed_page_has_the_whole_picture_on_one_sheet_and_no_controls(drawn, visit, tmp_path):
    page = visit(drawn("resnet50.yaml", "--depth", "0"))
    page.click("#zoom-in")
    page.pdf(path=tmp_path / "page.pdf")
    text = subprocess.check_output([need_program("pdftotext"), tmp_path / "page.pdf", "-"], text=True)
    assert text.count("\f") == 1 and "stem" in text and "logits" in text and "Open all" not in text


def test_focus_scrolls_to_its_block_and_the_path_says_where_one_is(drawn, visit):
    page = visit(drawn("resnet50.yaml", "--focus", "stage4"))
    assert in_sight(page, "stage4/entry") and not in_sight(page, "image")
    crumbs = page.locator("#path button")
    assert crumbs.all_inner_texts()[:2] == ["resnet50", "stage4"]
    crumbs.nth(1).click()
    assert heading(page) == "stage4"
    page.dispatch_event("#picture", "wheel", {"deltaY": -9000})
    assert crumbs.all_inner_texts() == ["resnet50"]


def test_the_theme_is_remembered(drawn, visit):
    page = visit(drawn("bigram.yaml"))
    page.click("#theme")
    page.reload()
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"


def test_on_a_phone_the_errors_stay_in_reach_and_can_be_tapped(drawn, visit):
    page = visit(drawn("broken/three-faults.yaml"))
    page.set_viewport_size({"width": 390, "height": 844})
    errors = page.locator("#diagnostics button")
    for index in 2, 0:
        errors.nth(index).click()
        page.eval_on_selector("#details", "(details) => (details.scrollTop = 9000)")
        box = errors.nth(index).bounding_box()
        assert box["y"] + box["height"] < page.locator("#details").bounding_box()["y"] + 1 < 700
    for button in page.locator("button:visible").all():
        assert button.bounding_box()["height"] >= 40, button.inner_text()


def test_on_a_phone_a_tap_near_a_blocks_switch_opens_it(drawn, visit):
    page = visit(drawn("resnet50.yaml", "--depth", "0"))
    page.set_viewport_size({"width": 390, "height": 844})
    page.click("#fit")
    box = page.locator(".switch:visible rect").first.bounding_box()
    page.mouse.click(box["x"] + box["width"] + 10, box["y"] - 10)
    assert node(page, "stage1/entry").is_visible()
