"""The gallery shows every sample as it is drawn today. To refresh it and the README's picture, run: make docs"""

from pathlib import Path

from modelviz.cli.figure import read_figure
from modelviz.render.markers import Document
from support import ROOT, SAMPLES, cli, need_module

GALLERY = ROOT / "docs/gallery.md"


def test_every_sample_is_in_the_gallery():
    markers = Document(GALLERY.read_text(encoding="utf-8")).markers
    shown = {Path(read_figure(marker.arguments, str(GALLERY.parent)).source) for marker in markers}
    kinds = (".yaml", ".json", ".py", ".onnx", ".keras")
    assert shown == {path for path in SAMPLES.rglob("*") if path.suffix in kinds}


def test_the_gallery_is_fresh():
    need_module("transformers"), need_module("flax")
    result = cli("embed", GALLERY, "--check")
    assert result.exit_code == 0, result.stderr


def test_the_picture_in_the_readme_is_fresh():
    assert Document((ROOT / "README.md").read_text(encoding="utf-8")).markers
    result = cli("embed", ROOT / "README.md", "--check")
    assert result.exit_code == 0, result.stderr
