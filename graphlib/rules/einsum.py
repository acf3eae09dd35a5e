"""The shape of an einsum."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted, quote
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Dim, Dims, Tensor

_TERM = lazy_pattern(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?")


def einsum(c: Check, equation: str, inputs: Sequence[Tensor]) -> Dims | None:
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if not arrow:
        result = ("..." if "..." in left else "") + "".join(
            sorted(n for n in set(left) if n.isalpha() and left.count(n) == 1)
        )
    if problem := _problem(terms, result, len(inputs)):
        c.error("bad-option", f"equation {quote(equation)}: {problem}", option="equation")
        return None
    letters: dict[str, Dim] = {}
    runs: list[Dims] = []
    for term, x in zip(terms, inputs):
        head, dots, tail = term.partition("...")
        count = len(head + tail)
        if not c.rank(x, count, None if dots else count, f"for {quote(term)}"):
            runs += [UNRANKED] if dots else []
            continue
        stop = len(x.dims) - len(tail)
        runs.append(x.dims[len(head) : stop])
        own: dict[str, Dim] = {}
        for letter, dim in zip(head + tail, (*x.dims[: len(head)], *x.dims[stop:])):
            own[letter] = c.fits(own.get(letter, dim), dim, f"the axes {letter} of {x} must be equal")
        for letter, dim in own.items():
            before = letters.get(letter, dim)
            message = f"{letter} is {before.size} in one input, but {dim.size} in {x}"
            letters[letter] = shapes.broadcast_axis(c, before, dim._replace(name=before.name), message)
    if any(x.rank is None for x in inputs):  # an axis of 1 may yet stretch
        letters = {letter: dim for letter, dim in letters.items() if dim.size != 1}
    run = shapes.broadcast(c, (), *runs, what="the axes under ..., ")
    head, dots, tail = result.partition("...")
    if c.size_guessed or (dots and run[:1] == UNRANKED):
        return None
    c.multiply_adds = sizes.product(dim.size for dim in (*run, *letters.values())) if len(inputs) > 1 else 0
    before_run, after_run = ([letters.get(letter, ANY) for letter in part] for part in (head, tail))
    return shapes.without_repeated_names((*before_run, *(run if dots else ()), *after_run))


def contracts(equation: str, inputs: Sequence[Tensor]) -> bool:
    """Whether two inputs are multiplied as matrices, over an axis that is longer than 1 in both."""
    left, _, result = "".join(equation.split()).partition("->")
    longer = []
    for term, x in zip(left.split(","), inputs):
        head, _, tail = term.partition("...")
        pairs = (*zip(head, x.shape or ()), *zip(reversed(tail), reversed(x.shape or ())))
        longer.append({letter for letter, size in pairs if size not in (1, UNKNOWN) and letter not in result})
    return len(longer) == 2 and bool(longer[0] & longer[1])


def _problem(terms: Sequence[str], result: str, inputs: int) -> str | None:
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        return "each term is letters, with at most one '...'"
    if len(terms) != inputs:
        return f"it has {counted(len(terms), 'term')}, but the layer has {counted(inputs, 'input')}"
    for letter in result.replace(".", ""):
        if result.count(letter) > 1 or not any(letter in term for term in terms):
            return f"{letter} must come once in the result, and in some input"
    return None
