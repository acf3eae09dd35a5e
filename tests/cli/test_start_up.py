"""A small job spends most of its time on imports, so it imports only what it uses."""

import os

from support import SAMPLES, process

MODELS = SAMPLES / "bigram.yaml", SAMPLES / "gpt2.yaml"
LIBRARIES = {"networkx", "numpy", "rich", "graphviz", "html"}


def imported_by(*arguments):
    result = process(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    names = {line.rpartition("|")[2].strip().removeprefix("modelviz.") for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert {"yaml", "graphlib.infer"} <= names
    return names


def test_a_clean_check_imports_nothing_heavy(write):
    write("pyproject.toml", "[tool.modelviz]\nstrict = true")
    unused = {"graphlib.catalog.explanations", "render.picture.draw"}
    assert not imported_by("check", *MODELS) & (LIBRARIES | unused)


def test_a_plain_picture_imports_no_other_layout_or_format(tmp_path):
    unused = "fold.insets", "layout.packing", "layout.router", "formats.mermaid", "formats.html"
    imported = imported_by("render", *MODELS, "-o", tmp_path)
    assert "render.picture.formats.svg" in imported
    assert not imported & (LIBRARIES | {f"render.picture.{name}" for name in unused})
