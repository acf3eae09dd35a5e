"""A loop in the builder that must pass the limit on nodes is refused early, and no other is."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from modelviz.graphlib.base import limits
from modelviz.graphlib.ir import calls

START = """import modelviz as mv
x, depth = mv.Input("x", "f32[2]"), 10**9
def always(x): return -x
def at_first(x, n):
    if n > 20:
        return x
    return -x
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "NODES", 100)
    monkeypatch.setattr(calls, "_LOOK_AHEAD_EVERY", 10)
    names = {}

    def run(loop):
        (path := tmp_path / "net.py").write_text(START + loop.replace(";", "\n"))
        with ThreadPoolExecutor() as pool:  # a stack of its own, with no `try` of the test's around the loop
            refusal = pool.submit(exec, compile(path.read_text(), str(path), "exec"), names).exception()
        return refusal.diagnostic.code if refusal else "built", names["x"]._call.depth

    return run


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(10**9): x = mv.Dense(8)(x)",
        "for _ in range(1, 2 * depth, 3): x = always(x)",
        "for _ in range(101):;  for _ in range(2): x = -x",
    ],
)
def test_too_many_turns_are_foreseen(run, loop):
    assert run(loop) == ("limit", 9)


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(99): x = -x",
        "for _ in range(0, 1000, 50): x = -x",
        "for n in range(10**9):;  x = -x;  if n > 20: break",
        "for n in range(1000): x = -x if n < 20 else x",
        "for n in range(1000): x = at_first(x, n)",
        "depth = 20;for _ in range(depth):;  depth = 10**9;  x = -x",
        "range = lambda n: 'a' * 20;for _ in range(10**9): x = -x",
        "left = iter('a' * 20);try:;  for _ in range(10**9): x = -x * len(next(left));except StopIteration: pass",
    ],
)
def test_a_loop_that_stays_within_the_limit_is_built(run, loop):
    outcome, depth = run(loop)
    assert outcome == "built" and depth > 20
