"""Real MkDocs and Sphinx builds."""

import html
import re
import subprocess
import sys

import pytest

from support import SAMPLES, need_module

GOOD = """\
name: <script>*net*
vars: {width: 4, kinds: 2}
inputs:
  x: f32[batch, 8]
layers:
  - {name: '*a* <b> `c`', op: dense, units: width}
  - {name: head, op: dense, units: kinds}
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "docs/guide").mkdir(parents=True)
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/net.yaml").write_text(GOOD)
    (tmp_path / "docs/broken.yaml").write_bytes((SAMPLES / "broken/float-indices.yaml").read_bytes())
    return tmp_path


def run(folder, *command):
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout + done.stderr


def marked(*arguments):
    return "".join(f"<!-- modelviz {each} -->\n<!-- /modelviz -->\n\n" for each in arguments)


def mkdocs(project, text):
    need_module("mkdocs")
    (project / "mkdocs.yml").write_text(
        "site_name: Test\nplugins: [modelviz]\nmarkdown_extensions: [admonition]\n"
    )
    (project / "docs/index.md").write_text("# Home\n")
    (project / "docs/guide/page.md").write_text(text)
    status, log = run(project, "mkdocs", "build", "--strict")
    return status, log, (project / "site/guide/page/index.html").read_text()


def sphinx(project, text=None, builder="html"):
    need_module("sphinx")
    if text:
        (project / "docs/conf.py").write_text('extensions = ["modelviz.sphinx"]\nproject = "test"\n')
        (project / "docs/index.rst").write_text("Home\n====\n\n.. toctree::\n\n   guide/page\n")
        (project / "docs/guide/page.rst").write_text(f"Page\n====\n\n{text}")
    return run(project, "sphinx", "-W", "--keep-going", "-b", builder, "-d", "cache", "docs", builder)


def shows_every_form(page, project):
    texts = [html.unescape(text) for text in re.findall(r"<text [^>]*>([^<]*)</text>", page)]
    assert {"*a* <b> `c`", "f32[3, 77]", "f32[3, 5]"} <= set(texts)
    assert 'class="node error"' in page
    assert "124,439,808" in page and "<table" in page
    assert "flowchart TD" in page and 'src="data:image/png;base64,' in page and "<iframe" in page
    assert "<script>*net*" not in page and str(project) not in page


def test_mkdocs_builds_strictly_and_writes_no_source(project, visit):
    net = '"../../my models/net.yaml"'
    text = marked(
        f'{net} --set width=77 --set kinds=5 --input "x=f32[3, 8]"',
        f"{SAMPLES}/gpt2.yaml --format table",
        *(f"{net} --format {form}" for form in ("mermaid", "png", "html")),
    )
    text += (
        "!!! note\n\n    <!-- modelviz ../broken.yaml --exit-zero -->\n    old\n    <!-- /modelviz -->\n\n"
    )
    text += f"```\n{marked('example.yaml')}```\n"
    status, log, page = mkdocs(project, text)
    assert status == 0, log
    shows_every_form(page, project)
    assert re.search(r'admonition-title">Note</p>\s*<div class="modelviz-figure"', page)
    assert "modelviz example.yaml" in page and not re.search(r"\bold\b", page.partition("<iframe")[0])
    assert (project / "docs/guide/page.md").read_text() == text
    assert sorted(path.name for path in (project / "my models").iterdir()) == ["net.yaml"]
    alone = project / "frame.html"  # the theme's own page asks a CDN for its scripts
    alone.write_text('<meta charset="utf-8">' + re.search("<iframe.*?</iframe>", page, re.S)[0])
    frame = visit(alone).frame_locator("iframe")
    frame.locator('.node[data-id="head"]').click()
    assert frame.locator("#details h2").inner_text() == "head"


def test_mkdocs_fails_a_strict_build_and_names_each_line(project):
    text = "---\ntitle: Page\n---\n\n" + marked("../broken.yaml", "missing.yaml", "../broken.yaml --dept 1")
    status, log, page = mkdocs(project, text)
    assert status == 1 and "Aborted with 3 warnings" in log
    assert re.search(r"guide/page.md:5: .* has errors\s+error\[index-dtype\]", log)
    assert "guide/page.md:8: no such file" in log and "guide/page.md:11: No such option" in log
    assert 'class="node error"' in page


def test_mkdocs_serve_watches_models_that_a_rebuild_finds(project, monkeypatch):
    config = need_module("mkdocs.config")
    build = need_module("mkdocs.commands.build").build
    monkeypatch.chdir(project)
    (project / "mkdocs.yml").write_text("site_name: Test\nplugins: [modelviz]\n")
    (project / "docs/index.md").write_text(marked("broken.yaml --exit-zero --format table"))
    watched = []
    server = type("Server", (), {"watch": staticmethod(watched.append)})()
    first = config.load_config()
    first.plugins.on_startup(command="serve", dirty=False)
    build(first)
    first.plugins.on_serve(server, config=first, builder=build)
    (project / "docs/index.md").write_text(marked('"../my models/net.yaml" --format table'))
    build(config.load_config())
    assert watched == [str(project / "docs/broken.yaml"), str(project / "my models/net.yaml")]


def test_sphinx_builds_strictly_for_html_and_latex_and_follows_the_model(project):
    net = ".. modelviz:: ../../my models/net.yaml\n"
    (project / "docs/gpt2.yaml").write_bytes((SAMPLES / "gpt2.yaml").read_bytes())
    text = f"{net}   :set: width=77\n      kinds=5\n   :input: x=f32[3, 8]\n   :caption: A *net*\n   :name: net\n\n"
    text += "See :ref:`net`.\n\n.. modelviz:: /broken.yaml\n   :exit-zero:\n\n"
    text += ".. modelviz:: /gpt2.yaml\n   :format: table\n\n"
    text += "".join(f"{net}   :format: {form}\n\n" for form in ("mermaid", "png", "html", "table"))
    status, log = sphinx(project, text)
    assert status == 0, log
    built = project / "html/guide/page.html"
    shows_every_form(built.read_text(), project)
    assert "A <em>net</em>" in built.read_text() and 'href="#net"' in built.read_text()
    status, log = sphinx(project, builder="latex")
    assert status == 0, log
    images = re.findall(r"sphinxincludegraphics\{\{(\w+)\}\.png", (project / "latex/test.tex").read_text())
    assert len(images) == 4
    assert all((project / f"latex/{name}.png").read_bytes().startswith(b"\x89PNG") for name in images)
    (project / "my models/net.yaml").write_text(GOOD.replace("head", 'a"b--c'))
    assert sphinx(project)[0] == 0 and "<td><p>a&quot;b--c</p></td>" in built.read_text()


def test_sphinx_fails_a_strict_build_every_time(project):
    text = ".. modelviz:: /broken.yaml\n\n.. modelviz:: missing.yaml\n\n.. modelviz:: /broken.yaml\n   :depth: x\n"
    for status, log in sphinx(project, text), sphinx(project):
        assert status != 0 and "Traceback" not in log
        assert re.search(r"page.rst:4: WARNING: .* has errors\s+error\[index-dtype\]", log)
        assert "page.rst:6: WARNING: no such file" in log and "page.rst:8: WARNING: Invalid value" in log


def test_a_wide_picture_stays_readable_and_follows_the_sites_theme(project, visit):
    status, log, page = mkdocs(project, marked(f"{SAMPLES}/gpt2.yaml --direction left-right"))
    assert status == 0, log
    figure = re.search('<div class="modelviz-figure".*?</svg>\\s*</div>', page, re.S)[0]
    shrinking = "<style>svg { max-width: 100% }</style>"  # as Material for MkDocs has it
    (alone := project / "figure.html").write_text(f'{shrinking}<main style="width:500px">{figure}</main>')
    site = visit(alone)
    assert site.evaluate("document.querySelector('svg').getScreenCTM().a") * 11 >= 10
    paper = "getComputedStyle(document.querySelector('svg > rect')).fill"
    site.emulate_media(color_scheme="dark")
    assert site.evaluate(paper) == "rgb(255, 255, 255)"
    site.evaluate("document.body.dataset.mdColorScheme = 'slate'")
    assert site.evaluate(paper) == "rgb(13, 17, 23)"


def test_sphinx_takes_a_figures_options_and_every_flag(project):
    options = (
        "alt: Two layers",
        "align: center",
        "width: 60%",
        "figclass: wide",
        "style: compact",
        "title: Net",
        "legend:",
    )
    text = ".. modelviz:: ../../my models/net.yaml\n" + "".join(f"   :{each}\n" for each in options)
    status, log = sphinx(project, f"{text}\n   The *caption*.\n")
    assert status == 0, log
    page = (project / "html/guide/page.html").read_text()
    assert re.search(r'<figure class="wide align-center"', page) and "The <em>caption</em>." in page
    assert all(words in page for words in ('aria-label="Two layers"', "width:60%", ">Net<", 'class="legend"'))
