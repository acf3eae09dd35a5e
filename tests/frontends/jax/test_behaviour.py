"""A silent bug gets the code that it gets in PyTorch, on its line, and its cure gets nothing."""

import linecache

import pytest

import modelviz as mv
from support import need_module

for name in "flax", "optax", "einops":
    need_module(name)

from frontends.jax.behaviour import CASES  # noqa: E402


@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_found_and_its_cure_is_not(name):
    model, inputs, code = CASES[name]
    found = mv.check(model(bug=True), inputs).diagnostics
    assert {each.code for each in found} == {code}
    places = [found[0].location, *(each.location for each in found[0].related)]
    assert any("# fault" in linecache.getline(at.file, at.line) for at in places)
    assert not mv.check(model(bug=False), inputs).diagnostics
