"""Where pygraphviz has no wheel, modelviz installs without it and draws with the system's dot."""

import sys

import pytest

from support import ROOT, SAMPLES, cli, need_module, need_program


@pytest.mark.parametrize(
    ("platform", "wanted"),
    [
        ("manylinux_2_28_x86_64", True),
        ("macosx_11_0_arm64", True),
        ("win_amd64", True),
        ("musllinux_1_2_x86_64", False),
        ("manylinux_2_17_x86_64", False),
        ("win_arm64", False),
    ],
)
def test_a_build_asks_for_pygraphviz_only_where_it_has_a_wheel(platform, wanted, monkeypatch):
    builders = need_module("hatchling.builders.wheel")
    monkeypatch.setattr("packaging.tags.platform_tags", lambda: iter([platform]))
    needs = builders.WheelBuilder(str(ROOT)).metadata.core.dependencies_complex
    assert "click" in {each.name for each in needs.values()}
    assert ("pygraphviz" in {each.name for each in needs.values()}) == wanted


def test_without_pygraphviz_the_systems_dot_draws(monkeypatch, tmp_path):
    need_program("dot")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert cli("render", SAMPLES / "gpt2.yaml", "-o", tmp_path / "gpt2.png").exit_code == 0
    assert (tmp_path / "gpt2.png").read_bytes().startswith(b"\x89PNG")


def test_with_no_graphviz_at_all_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = cli("render", SAMPLES / "gpt2.yaml", "-o", tmp_path / "gpt2.png")
    assert result.exit_code == 2
    assert "apk add graphviz" in result.stderr
