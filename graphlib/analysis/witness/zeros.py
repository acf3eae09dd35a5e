"""Two factors that both start at zero give each other no gradient, and so stay zero for ever."""

from __future__ import annotations

from collections.abc import Iterator

from modelviz.graphlib.analysis.witness.bench import Bench, ancestors, has_weights
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.ir.tape import Array, Event, Tape

CODE = "no-gradient"
_PRODUCTS = ("product", "convolution", "multiply")


def stuck_at_zero(bench: Bench) -> Iterator[Diagnostic]:
    tape = bench.run(is_at_the_start=True) if bench.subject.has_weights_at_zero() else Tape()
    for event in tape.events if not tape.failure else ():
        factors = event.inputs[-2:] if event.name in ("addmm", "baddbmm") else event.inputs[:2]
        if event.role not in _PRODUCTS or len(factors) < 2 or not all(map(_is_zero, factors)):
            continue
        sides = [zero_weights_behind(factor) for factor in factors]
        if all(sides) and bench.is_users(event) and not _has_another_way(factors, event, tape):
            first, second = (
                listed(
                    [each.name for each in side if "bias" not in (each.name or "")] or [side[0].name], most=2
                )
                for side in sides
            )
            message = (
                f"{first} and {second} both start at zero, so neither gives "
                "the other a gradient, and they never train"
            )
            evidence = "with the weights that start at zero left so, both factors of this product were all 0"
            others = [(each.made_at, f"{each.name} is made here") for side in sides for each in side]
            yield bench.warning(CODE, event, message, evidence, "start only one of the two at zero", others)
            return


def _is_zero(array: Array) -> bool:
    if array.elements is not None:
        return array.is_learned and 0 not in array.shape and not array.elements.any()
    return array.starts_at_zero or bool(
        array.source and array.source.role == "move" and _is_zero(array.source.inputs[0])
    )


def zero_weights_behind(factor: Array) -> list[Array]:
    behind = ancestors([factor], lambda event: any(map(_is_zero, event.outputs)))
    return [each for each in behind if each.starts_at_zero]


def _has_another_way(factors: list[Array], product: Event, tape: Tape) -> bool:
    """Whether what makes a factor zero reaches an output other than through a product like this one."""

    def passes(event: Event) -> bool:
        return not (event.lines == product.lines and event.name == product.name)

    others = [
        each for event in tape.events if not passes(event) for each in event.inputs if not _is_zero(each)
    ]
    reached = set(ancestors([*tape.outputs, *others], passes))
    behind = ancestors(
        factors, lambda event: any(map(_is_zero, event.outputs)) and not _parts_zero_weights(event)
    )
    return any(each in reached for each in behind if _is_zero(each))


def _parts_zero_weights(event: Event) -> bool:
    """Each piece of such a layer's result has rows of the weights to itself."""
    layer = event.inputs[0].source if event.role == "move" and len(event.outputs) > 1 else None
    return bool(layer and has_weights(layer) and layer.inputs[1].starts_at_zero)
