"""`modelviz embed`, as a user runs it."""

import html
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from modelviz.render.markers import Document
from support import cli

GOOD = "inputs:\n  x: f32[batch, 8]\nlayers:\n  - {name: head, op: dense, units: 4}\n"
BROKEN = "inputs:\n  x: f32[batch, 8]\nlayers:\n  - {op: embedding, vocab_size: 9, embedding_size: 4}\n"
END = "<!-- /modelviz -->"
DOC = Path("docs/page.md")


def marked(arguments):
    return f"<!-- modelviz {arguments} -->\n{END}\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DOC.parent.mkdir()
    Path("docs/net.yaml").write_text(GOOD)
    Path("docs/broken.yaml").write_text(BROKEN)


def embed(text=None, *flags):
    if text is not None:
        DOC.write_bytes(text if isinstance(text, bytes) else text.encode())
    return cli("embed", DOC, *flags)


def files():
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*") if path.is_file()
    }


def rendered():
    return MarkdownIt("commonmark").enable("table").render(DOC.read_text())


@pytest.mark.parametrize(
    ("arguments", "expected", "made"),
    [
        ("--format mermaid --direction left-right", '<code class="language-mermaid">flowchart LR', None),
        ("--format dot", '<code class="language-dot">', None),
        ("--format table", "<td><code>f32[batch, 4]</code></td>", None),
        ('--format table --input "x=f32[2, 8]"', "<td><code>f32[2, 4]</code></td>", None),
        ("", '<img src="net.svg" alt="Diagram of net"', "docs/net.svg"),
        ('-o "../my images/a(1).png"', '<img src="../my%20images/a%281%29.png"', "my images/a(1).png"),
        ("--format html", '<a href="net.html">', "docs/net.html"),
        ("-o net.mmd", '<code class="language-mermaid">', "docs/net.mmd"),
    ],
)
def test_a_marker_is_stale_then_filled_then_left_alone(arguments, expected, made):
    DOC.write_text(marked(f"net.yaml {arguments}"))
    before = files()
    stale = embed(None, "--check")
    assert (stale.exit_code, files()) == (1, before)
    assert "page.md:1: the diagram is stale" in stale.stderr
    assert embed().exit_code == 0
    assert expected in rendered()
    assert set(files()) - set(before) == ({Path(made)} if made else set())
    after = files()
    assert (embed().exit_code, embed(None, "--check").exit_code, files()) == (0, 0, after)
    Path("docs/net.yaml").write_text(GOOD.replace("4", "5"))
    assert embed(None, "--check").exit_code == 1


def test_a_picture_is_judged_by_its_fingerprint():
    embed(marked("net.yaml"))
    picture = Path("docs/net.svg")
    picture.write_text(re.sub(r' x="\d+', ' x="77', picture.read_text()))  # as another Graphviz would
    before = files()
    assert (embed(None, "--check").exit_code, embed().exit_code, files()) == (0, 0, before)
    picture.unlink()
    assert "net.svg is missing" in embed(None, "--check").stderr


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_nothing_changes_outside_the_markers(end, encoding):
    odd = "\udce9" if encoding == "utf-8" else "é"
    head = f"\ufeff<!--  modelviz net.yaml --format mermaid-->  {end}".encode(encoding)
    tail = f"{END}\t\r\nmixed\n{odd}\x0c\u2028 \rno last newline".encode(encoding, "surrogateescape")
    assert embed(head + f"old{end}".encode(encoding) + tail).exit_code == 0
    data = DOC.read_bytes()
    assert data.startswith(head) and data.endswith(tail)
    inside = data[len(head) : -len(tail)].decode(encoding)
    assert set(re.findall(r"\r\n|\r|\n", inside)) == {end}
    assert "flowchart" in inside and "old" not in inside.split()


def test_a_checkout_with_other_line_ends_is_still_fresh():
    embed(marked("net.yaml --format mermaid"))
    assert embed(DOC.read_bytes().replace(b"\n", b"\r\n"), "--check").exit_code == 0


@pytest.mark.parametrize(
    "example",
    [
        "```markdown\n{0}\n```",
        "~~~\n```\n{0}\n~~~",
        "````\n```\n{0}\n```\n````",
        "```\n``` not an end\n{0}\n```",
        "1. Step\n   - Inner\n\n     ```\n     {0}\n     ```",
        "- ```\n  {0}\n  ```",
        "> ```\n> {0}\n> ```",
        "!!! note\n\n    ```\n    {0}\n    ```",
        "<details>\n```\n{0}\n```\n</details>",
        "Indented:\n\n    {0}",
        "Write `{0}` there.",
        "```inline``` is no fence",
        "<!-- modelviz-like comment -->",
    ],
)
def test_markers_in_code_are_ignored(example):
    shown = example.format("<!-- modelviz missing.yaml -->") + "\n\n"
    assert embed(shown + marked("net.yaml --format table")).exit_code == 0
    assert DOC.read_text().startswith(shown) and "| head |" in DOC.read_text()


@pytest.mark.parametrize(("lead", "margin"), [("1. Step\n\n", "   "), ("", "> "), ("!!! note\n\n", "    ")])
def test_content_stays_inside_a_list_quote_or_admonition(lead, margin):
    assert embed(f"{lead}{margin}<!-- modelviz net.yaml --format dot -->\n{margin}{END}\n").exit_code == 0
    lines = DOC.read_text().removeprefix(lead).splitlines()
    assert len(lines) > 8 and all(line.startswith(margin) or line == margin.rstrip() for line in lines)
    assert embed(None, "--check").exit_code == 0


@pytest.mark.parametrize(
    ("fault", "line", "message"),
    [
        ("<!-- modelviz net.yaml -->\ntext\n", 3, "never closed"),
        ("<!-- modelviz net.yaml -->\n" + marked("net.yaml"), 4, "line 3 is still open"),
        (END, 3, "closes no marker"),
        (f"<!-- modelviz net.yaml -->{END}", 3, "a line of its own"),
        (marked(""), 3, "Missing argument"),
        (marked("net.yaml --dept 2"), 3, "--depth"),
        (marked("net.yaml --watch"), 3, "--watch"),
        (marked("net.yaml --format gif"), 3, "'gif' is not one of"),
        (marked('net.yaml --input "x=f32[1]'), 3, "no closing quotation"),
        (marked("net.yaml --set nothing=1"), 3, "nothing"),
        (marked("net.yaml --focus nothing"), 3, "no block 'nothing'"),
        (marked("nett.yaml"), 3, "did you mean 'net.yaml'"),
        (marked("net\0.yaml"), 3, "NUL"),
        (marked("net.yaml -o page.md"), 3, "won't write a picture"),
        (marked("net.yaml -o -"), 3, "needs a file"),
        (marked("net.yaml --format table -o a.svg"), 3, "leave -o out"),
        (marked("net.yaml --theme dark -o net.svg"), 3, "page.md:1 draws another picture"),
    ],
)
def test_a_bad_marker_names_its_line_and_nothing_is_written(fault, line, message):
    DOC.write_text(marked("net.yaml") + fault)
    before = files()
    result = embed()
    assert (result.exit_code, files()) == (2, before)
    assert f"page.md:{line}: " in result.stderr and message in result.stderr


def test_one_bad_document_does_not_stop_the_others():
    DOC.write_text(marked("net.yaml --format table"))
    result = cli("embed", "missing.md", "docs", DOC)
    assert result.exit_code == 2 and "no such file" in result.stderr and "not a file" in result.stderr
    assert "| head |" in DOC.read_text()


def test_a_broken_model_is_drawn_and_fails_unless_shown_on_purpose():
    result = embed(marked("broken.yaml --format mermaid"))
    assert result.exit_code == 1 and "index-dtype" in result.stderr and "error:" in DOC.read_text()
    assert embed(None, "--check").exit_code == 1
    assert embed(marked("broken.yaml --format mermaid --exit-zero")).exit_code == 0
    assert embed(None, "--check").exit_code == 0


def test_a_model_that_cannot_be_parsed_keeps_its_old_diagram():
    embed(marked("net.yaml --format mermaid --exit-zero"))
    Path("docs/net.yaml").write_text("layers: [")
    before = files()
    assert (embed().exit_code, files()) == (1, before)


def test_two_views_of_one_model_get_two_files():
    assert embed(marked("net.yaml") + marked("net.yaml --theme dark") + marked("net.yaml")).exit_code == 0
    light, dark, again = (DOC.parent / unquote(path) for path in re.findall('src="(.*?)"', rendered()))
    assert light == again and light.read_bytes() != dark.read_bytes()


@pytest.mark.parametrize(
    "name",
    ["<script>", 'a"b', "end", "%%", "\\N", "x:y", "模型", "a|b", "```", "](x)", "*a*", END.replace("/", "")],
)
def test_names_stay_text(name):
    quoted = "'" + name + "'"
    Path("docs/net.yaml").write_text(f"name: {quoted}\n" + GOOD.replace("head", quoted))
    text = "".join(marked(f"net.yaml --format {form}") for form in ("table", "html", "dot", "mermaid"))
    assert embed(text + "\n# After\n").exit_code == 0
    assert embed(None, "--check").exit_code == 0
    page = rendered()
    assert name in map(html.unescape, re.findall("<td>([^<]*)</td>", page))
    assert html.unescape(re.search('<a href="net.html">([^<]*)</a>', page)[1]) == f"Explore {name}"
    assert "<script" not in page and page.count("<pre>") == 2 and "<h1>After</h1>" in page


PROSE = st.lists(
    st.sampled_from(["text", "\n", "\r\n", "\r", " ", "\t", "# ", "- ", "> ", "é", "\x85", "-->"])
)


@settings(max_examples=60)
@given(PROSE.map("".join), PROSE.map("".join), PROSE.map("".join))
def test_filling_is_idempotent_and_keeps_the_rest(before, old, after):
    head, tail = f"{before}\n<!-- modelviz m -->\n", f"{END}\n{after}"
    document = Document(f"{head}{old}\n{tail}")
    text = document.filled({document.markers[0]: "```\nnew\n```"})
    assert text == f"{head}\n```\nnew\n```\n\n{tail}"
    again = Document(text)
    assert again.holds(again.markers[0], "```\nnew\n```") and not again.holds(again.markers[0], "new")
