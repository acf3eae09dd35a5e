"""Size algebra against plain integers."""

import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.parse_size import evaluate
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.solver import Facts, Multiple

SYMBOLIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
SYMBOLIC |= {"min": sizes.minimum, "max": sizes.maximum}
PLAIN = SYMBOLIC | {"min": min, "max": max}

names = st.sampled_from("abc")
points = st.fixed_dictionaries({name: st.integers(1, 300) for name in "abc"})


def trees(extremes=True):
    def grow(inner):
        joined = st.tuples(st.sampled_from(["+", "-", "*", *["min", "max"] * extremes]), inner, inner)
        divisors = st.integers(1, 8) | names if extremes else st.integers(1, 4)
        return joined | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)

    return st.recursive(names | st.integers(-6, 9), grow, max_leaves=7)


def value(tree, leaf, operators):
    if isinstance(tree, tuple):
        return operators[tree[0]](value(tree[1], leaf, operators), value(tree[2], leaf, operators))
    return leaf(tree) if isinstance(tree, str) else tree


@settings(max_examples=600)
@given(trees(), points)
def test_the_normal_form_and_its_text_keep_the_value(tree, point):
    size, number = value(tree, sizes.symbol, SYMBOLIC), value(tree, point.get, PLAIN)
    if size is not UNKNOWN:
        assert sizes.substitute(size, point) == number
        assert eval(str(size), {}, point) == number
        assert sizes.substitute(evaluate(str(size)), point) == number
        assert number >= 0 or not sizes.never_negative(size)


@settings(max_examples=300)
@given(trees(extremes=False), trees(extremes=False), points)
def test_sizes_called_equal_are_equal_wherever_the_condition_holds(left, right, point):
    verdict = Facts().equate(*(value(tree, sizes.symbol, SYMBOLIC) for tree in (left, right)))
    if verdict.equal:
        point |= {name: point[name] * modulus + rest for name, (modulus, rest) in verdict.needs.items()}
        assert value(left, point.get, PLAIN) == value(right, point.get, PLAIN)


@pytest.mark.parametrize(
    ("left", "right", "equal", "needs"),
    [
        ("(h//2)//2", "h//4", True, {}),
        ("h//2 + (h + 1)//2", "h", True, {}),
        ("2*(h//16)", "h//8", True, {"h": Multiple(16)}),
        ("3*(h//3)", "h", True, {"h": Multiple(3)}),
        ("2*((h + 1)//2) - 1", "h", True, {"h": Multiple(2, 1)}),
        ("batch", "seq", False, {}),
        ("seq", "128", False, {}),
        ("h//2", "h//4", False, {}),
        ("h - 2", "h", False, {}),
    ],
)
def test_the_three_outcomes(left, right, equal, needs):
    verdict = Facts().equate(evaluate(left), evaluate(right))
    assert (verdict.equal, verdict.needs) == (equal, needs)


def test_fifty_strided_layers_are_one_division():
    size = sizes.symbol("h")
    for _ in range(50):
        size = (size + 2 - 3) // 2 + 1
    assert str(size) == f"(h + {2**50 - 1})//{2**50}"
