"""Every example in a docstring runs, and gives what it shows."""

import doctest
import importlib

import pytest

from modelviz.graphlib.catalog.ops import preview
from modelviz.graphlib.ir.registry import OPS
from support import ROOT, need_module

MODULES = ["modelviz"] + [
    ".".join(("modelviz", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for folder in ("graphlib", "render", "cli")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8").replace('">>>', "").replace(">>>> ", "")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module(name):
    for extra in "torch", "onnx", "jax":
        if f".frontends.{extra}" in name:
            need_module(extra)
    names = {"preview": preview, **{cls.__name__: cls for cls in OPS.values()}}
    result = doctest.testmod(importlib.import_module(name), extraglobs=names)
    assert result.failed == 0 < result.attempted
