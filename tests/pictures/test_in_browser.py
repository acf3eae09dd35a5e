"""The pictures as Chromium draws them, and Mermaid as its own code reads it."""

import json
import subprocess

import pytest

from modelviz.render.picture.draw import draw
from modelviz.render.picture.theme import DARK, LIGHT
from modelviz.render.picture.view import DIRECTIONS, Options
from support import NODE_MODULES, SAMPLES, need_module, need_npm, need_program, report_of, report_of_text

OVERFLOWING = """() => [...document.querySelectorAll('.node, .cluster')].flatMap(group => {
    const box = [...group.querySelectorAll('rect')].map(rect => rect.getBBox()).sort((a, b) => b.width - a.width)[0];
    return [...group.querySelectorAll('text')].filter(text => {
        const own = text.getBBox(), slack = text.textContent.length > 1 ? 0 : 3;
        return own.x < box.x || own.x + own.width > box.x + box.width
            || own.y < box.y - slack || own.y + own.height > box.y + box.height + slack;
    }).map(text => text.textContent);
})"""

MERMAID_LABELS = """async source => {
    document.body.innerHTML = (await mermaid.render('m' + (window.count = (window.count || 0) + 1), source)).svg;
    return [...document.querySelectorAll('.nodeLabel')].flatMap(label => label.innerText.split('\\n'));
}"""

PARSE = """
import {JSDOM} from 'jsdom';
import {readFileSync} from 'fs';
globalThis.window = new JSDOM('').window;
globalThis.document = window.document;
const {default: mermaid} = await import('mermaid');
const verdicts = [];
for (const source of JSON.parse(readFileSync(0, 'utf8')))
    verdicts.push(await mermaid.parse(source).then(() => 'ok', error => error.message));
console.log(JSON.stringify(verdicts));
"""


@pytest.fixture(scope="module")
def reports():
    return [report_of(path) for path in sorted(SAMPLES.rglob("*.yaml"))]


@pytest.fixture(scope="module")
def browser():
    with need_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need_program("chromium"))


@pytest.fixture(scope="module")
def labels_of(browser):
    page = browser.new_page()
    page.add_script_tag(path=need_npm("mermaid") / "dist/mermaid.min.js")
    return lambda report, **options: page.evaluate(
        MERMAID_LABELS, draw(report, Options("mermaid", **options)).decode()
    )


def test_no_text_overflows_its_box_whatever_the_font(browser, reports, hostile):
    page = browser.new_page()
    drawn = [
        draw(report, Options(direction=way)) for report in (*reports, *hostile[1:]) for way in DIRECTIONS
    ]
    page.set_content(b"".join(drawn).decode())
    assert page.locator("svg").count() == len(drawn) and page.locator("script").count() == 0
    assert page.evaluate(OVERFLOWING) == []
    page.add_style_tag(content="text { font-family: 'DejaVu Serif', monospace }")
    assert page.evaluate(OVERFLOWING) == []
    page.evaluate("document.querySelectorAll('text').forEach(text => text.removeAttribute('textLength'))")
    assert page.evaluate(OVERFLOWING), "that font is wider than the boxes, unless it is held in"


def test_only_the_automatic_theme_follows_the_reader(browser):
    page = browser.new_page()
    report = report_of(SAMPLES / "bigram.yaml")
    page.set_content(
        "".join(draw(report, Options(theme=theme)).decode() for theme in ("light", "dark", "auto"))
    )
    papers = "[...document.querySelectorAll('svg > rect')].map(rect => getComputedStyle(rect).fill)"
    light, dark = (f"rgb{tuple(bytes.fromhex(theme.paper[1:]))}" for theme in (LIGHT, DARK))
    assert page.evaluate(papers) == [light, dark, light]
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(papers) == [light, dark, dark]


@pytest.mark.parametrize("theme", [LIGHT, DARK])
def test_text_has_the_contrast_that_wcag_asks_for(theme):
    def luminance(colour):
        channels = [byte / 255 for byte in bytes.fromhex(colour[1:])]
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    for fill, _ in theme.surfaces.values():
        for ink in ("text", "muted", "error", "warning", "note"):
            low, high = sorted(map(luminance, (fill, theme.inks[ink])))
            assert high / low >= 4.5, (fill, ink)


def test_mermaid_draws_every_sample(labels_of, reports):
    for index, report in enumerate(reports):
        labels = labels_of(report, direction=DIRECTIONS[index % 2])
        assert set(list(report.nodes)[:1]) <= set(labels)
        assert any(label.startswith("error: ") for label in labels) == (not report.ok)


def test_names_stay_text_in_mermaid(labels_of, hostile):
    names, *reports = hostile
    for report in reports:
        assert set(names) - set(labels_of(report, unfold=True)) == set()


def test_mermaids_parser_accepts_every_sample_and_a_model_past_its_limits(reports):
    need_npm("mermaid"), need_npm("jsdom")
    layers = [{"op": "dense", "units": 1 + index} for index in range(1200)]
    long = report_of_text(json.dumps({"inputs": {"x": "f32[1, 1]"}, "layers": layers}))
    sources = [draw(report, Options("mermaid", way)).decode() for report in reports for way in DIRECTIONS]
    sources.append(draw(long, Options("mermaid")).decode())
    assert len(sources[-1]) <= 50_000
    command = [need_program("node"), "--input-type=module", "-e", PARSE]
    given = json.dumps([*sources, "flowchart TD\n  a --> end"])
    done = subprocess.run(
        command, input=given, capture_output=True, text=True, cwd=NODE_MODULES.parent, check=True
    )
    *verdicts, refused = json.loads(done.stdout)
    assert set(verdicts) == {"ok"} and refused != "ok"
