"""Finds the modules and norms that a trace has no group for, so that each can be one part."""

from __future__ import annotations

import re

from modelviz.render.picture.fold.layers import SPLITS, Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.roles import PRODUCTS, role_of
from modelviz.render.picture.fold.words.names import own_name, uncalled
from modelviz.render.picture.fold.words.operations import known


def with_bypassed_modules(parts: list[Part], prefix: str, layers: Layers) -> list[Part]:
    """Attention or an MLP that is run by a method other than `forward` has no group. Its layers' ids show it."""
    modules: dict[str, list[int]] = {}
    for at, part in enumerate(parts):
        owner = re.sub(r"\.[^.]*[^\d.][^.]*(\.\d+)*$", "", part.id)
        is_its_own = owner != part.id and not f"{uncalled(prefix)}.".startswith(f"{owner}.")
        if is_its_own and not part.children and layers.family(part.start) == "weights":
            modules.setdefault(owner, []).append(at)
    for owner, (first, *_, last) in reversed([each for each in modules.items() if len(each[1]) > 1]):
        run = parts[first : last + 1]
        if len(run) == last + 1 - first < len(parts) and all(part.copies == 1 for part in run):
            whole = Part(
                f"{run[0].id} … {run[-1].id}", own_name(owner), run[0].start, run[-1].stop, children=run
            )
            whole.role = role_of(whole, layers)
            parts = [*parts[:first], whole, *parts[last + 1 :]] if whole.role else parts
    return parts


def with_dot_product_attention(parts: list[Part], layers: Layers) -> list[Part]:
    """Scores, a softmax and a weighted sum in a row are one part."""
    for at, (scores, softmax, total) in enumerate(zip(parts, parts[1:], parts[2:])):
        run = [scores, softmax, total]
        kinds = ["" if part.children else layers.kind(part.start) for part in run]
        is_a_row = all(layers.last_use[part.start] == part.start + 1 for part in run[:2])
        if is_a_row and kinds[1] == "softmax" and {kinds[0], kinds[2]} <= set(PRODUCTS) and len(parts) > 3:
            whole = Part(f"{scores.id} … {total.id}", "", scores.start, total.stop, children=run, found=True)
            whole.stands_for, whole.label = "attention", "Dot-product attention"
            return [*parts[:at], whole, *with_dot_product_attention(parts[at + 3 :], layers)]
    return parts


def with_modulated_norms(parts: list[Part], layers: Layers) -> list[Part]:
    """A norm whose scale and shift a linear layer gives, with that layer and an activation before it, is one part."""
    for at, part in enumerate(parts):
        if not part.children and (numbers := _modulated_norm(part.start, layers)):
            first = at - (part.start - min(numbers))
            run = parts[max(first, 0) : at + 1]
            if [each.start for each in run] == numbers and len(run) < len(parts):
                norm = next(n for n in numbers if layers.family(n) == "norm")
                whole = Part(
                    f"{run[0].id} … {part.id}", "", run[0].start, part.stop, children=run, found=True
                )
                whole.stands_for, whole.label = "norm", f"Adaptive {known(layers.kind(norm)) or 'norm'}"
                return [*parts[:first], whole, *with_modulated_norms(parts[at + 1 :], layers)]
    return parts


def _modulated_norm(total: int, layers: Layers) -> list[int]:
    """The layers of `norm(x) * scale + shift`, which ends in this one."""

    def feeding(number: int) -> dict[str, int]:
        sources = (source for source, _ in layers.feeds(number))
        return {
            "split" if layers.kind(n) in SPLITS else "mul" if layers.kind(n) == "mul" else layers.family(n): n
            for n in sources
        }

    terms = feeding(total) if layers.kind(total) == "add" else {}
    factors = feeding(terms["mul"]) if terms.keys() == {"mul", "split"} else {}
    if factors.keys() != {"norm", "split"} or factors["split"] != terms["split"]:
        return []
    linear = feeding(terms["split"]).get("weights")
    if linear is None or layers.last_use[terms["split"]] != total:
        return []
    activation = [n for family, n in feeding(linear).items() if family == "activation" and n == linear - 1]
    return sorted({*activation, linear, *terms.values(), *factors.values(), total})
