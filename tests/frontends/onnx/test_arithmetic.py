"""Formulas over names, against the same work on plain numbers."""

import itertools

import pytest

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.solver import Facts
from support import need_module

np = need_module("numpy")
need_module("onnx")

from modelviz.graphlib.frontends.onnx.infer import constants  # noqa: E402
from modelviz.graphlib.frontends.onnx.rules.indexing import span_of  # noqa: E402
from modelviz.graphlib.rules.slicing import slice_length  # noqa: E402

N, M = sizes.symbol("n"), sizes.symbol("m")


def test_the_length_of_a_slice():
    bounds = [0, 1, 9, 100, -1, -3, -100, 2**62, -(2**62), N, N - 1, N // 2, M, -M]
    for start, stop, step in itertools.product(bounds, bounds, [1, 3]):
        formula = slice_length(N, *span_of(N, start, stop, step))
        for binding in {"n": 7, "m": 5}, {"n": 8, "m": 30}, {"n": 301, "m": 4}:
            first, last = (sizes.substitute(bound, binding) for bound in (start, stop))
            assert sizes.substitute(formula, binding) == len(range(binding["n"])[first:last:step]), (
                start,
                stop,
            )


@pytest.mark.parametrize("top", [N - M, M - N - 1, -N, N % 2 - 1, N - 1])
def test_integers_divide_towards_zero(top):
    formula = constants.divide_integers(top, 2)
    for n, m in itertools.product(range(1, 6), repeat=2):
        binding = {"n": n, "m": m}
        assert sizes.substitute(formula, binding) == int(sizes.substitute(top, binding) / 2)


@pytest.mark.parametrize("scale", [0.5, 1.5, 0.6, 0.7, 1 / 3, 1.1, 2**0.5, 0.9, 1.3])
def test_a_scaled_size_is_exact_or_unknown(scale):
    factor = np.float32(scale)
    formula = constants.scaled(N, float(factor))
    for n in range(1, 600):
        real = int(np.float32(n) * factor)
        assert constants.scaled(n, float(factor)) == real
        assert sizes.substitute(formula, {"n": n}) in (real, sizes.UNKNOWN)


@pytest.mark.parametrize(
    ("a", "b", "equal", "pins"),
    [
        (N, M, True, {}),
        (8 * N, 48, True, {"n": 6}),
        (8 * N, 50, False, {}),
        (2 * N, 2 * M + 1, False, {}),
        (N + 1, N, False, {}),
        (2 * N, N, False, {}),
        (16 * (N // 4) * (M // 4), 784, True, {"(m//4)*(n//4)": 49}),
        (16 * (N // 4) * (M // 4), 785, False, {}),
        (sizes.anonymous(0), 3, True, {}),
    ],
)
def test_names_that_promise_nothing_are_unified(a, b, equal, pins):
    facts = Facts(promised=False)
    assert facts.equate(a, b) == (equal, {}, pins)
    assert facts.equate(a, b) == (equal, {}, {})
