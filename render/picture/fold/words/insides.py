"""What a closed box in a figure says of the layers inside it."""

from __future__ import annotations

import re
from collections import Counter
from itertools import groupby, pairwise

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.layer_words import SHORT
from modelviz.render.picture.fold.words.names import (
    is_telling,
    name_words,
    uncalled,
    uncapitalised,
)
from modelviz.render.picture.fold.words.operations import (
    operation_of,
    window_of,
)
from modelviz.render.picture.fold.words.readers import LEAST_IN_A_BLOCK, Readers, with_count
from modelviz.render.picture.fold.words.titles import is_container

_MOST_STEPS = 3
"""Of a block whose box can say all that it does."""

_NOTABLE = {
    "detach": "stop gradient",
    "nms": "NMS",
    "topk": "top-k",
    "cosine_similarity": "cosine similarity",
    "cross_entropy": "cross-entropy",
    "mse_loss": "squared error",
}


class Insides:
    def __init__(self, layers: Layers, readers: Readers, with_options: bool) -> None:
        self._layers, self._readers, self._with_options = layers, readers, with_options

    def few_layers(self, part: Part) -> list[str]:
        """The few layers of a block that is too small for an inset."""
        if not part.children or part.stands_for or part.role or self._readers.structures.one_layer(part):
            return []
        if part.found and not part.loops:
            return []
        if steps := self.steps(part):
            return steps
        if part.period >= LEAST_IN_A_BLOCK:
            return []
        *terms, last = part.children
        titles = [
            SHORT.get(word, word) for word in (self._readers.of([step]).title for step in part.children)
        ]
        if self._layers.kind(last.start) != "add":
            return []
        if {n for n, _ in self._layers.feeds(last.start)} == {t.start for t in terms} and len(terms) == 2:
            return [" + ".join(titles[:2])]
        return [", ".join(titles[:-1]), "residual"] * self._layers.is_residual(last.start)

    def steps(self, part: Part) -> list[str]:
        """All that a block does, if it runs a few layers in turn, as `3×3 conv × 2` and `BN, ReLU`."""
        layers, numbers = self._layers, part.ranges[0]
        parts = [each for c in part.children for each in (c.children * c.copies if c.is_chain else [c])]
        is_a_path = (
            all(layers.feeds(n) == [(n - 1, 0)] for n in numbers[1:]) and len(numbers) <= 4 * _MOST_STEPS
        )
        if not is_a_path or part.lengths or any(each.copies > 1 for each in parts):
            return []
        if any(each.children and each.stands_for not in ("norm", "activation") for each in parts):
            return []
        titles = [SHORT.get(word, word) for word in (self._readers.of([each]).title for each in parts)]
        strides = [window_of(layers.entries[n]).stride for n in numbers] * self._with_options
        if len(parts) < LEAST_IN_A_BLOCK or (
            len(parts) == LEAST_IN_A_BLOCK and len(set(titles)) == len(titles)
        ):
            return [", ".join(titles), *dict.fromkeys(filter(None, strides))]
        heads = [at for at, each in enumerate(parts) if not (at and _follows_a_layer(each, layers))]
        after = {
            tuple(titles[at + 1 : end])
            for at, end in pairwise([*heads, len(parts)])
            if end > at + 1 or layers.family(parts[at].start) == "weights"
        }
        counts = [(title, len(list(run))) for title, run in groupby(titles[at] for at in heads)]
        if len(counts) > _MOST_STEPS - 1 or len(heads) > _MOST_STEPS or len(after) > 1 or any(strides):
            return []
        return [", ".join(with_count(*each) for each in counts), *filter(None, map(", ".join, after))]

    def main_steps(self, part: Part) -> list[str]:
        """A few layers in turn, without their norms and activations."""
        layers, numbers = self._layers, part.ranges[0]
        if len(numbers) > 5 * _MOST_STEPS or any(layers.feeds(n) != [(n - 1, 0)] for n in numbers[1:]):
            return []
        steps = (n for n in numbers if layers.family(n) not in ("norm", "activation"))
        titles = (operation_of(layers.entries[n], with_options=self._with_options)[0] for n in steps)
        counts = [(title, len(list(run))) for title, run in groupby(titles)]
        return [", ".join(with_count(*each) for each in counts)] * (0 < len(counts) <= _MOST_STEPS)

    def notable_steps(self, part: Part) -> list[str]:
        """Of a bundle of operations, the functions and the steps in it that a paper would mention."""
        if not (part.found and part.name in ("post-processing", "loss_function")):
            return []
        helpers = (
            c for c in part.walk() if c.found and c is not part and 2 * (c.stop - c.start) > part.period
        )
        words = [" ".join(name_words(each.name)) for each in helpers if is_telling(each.name)][:1]
        words = [word for word in words if not re.search("process|loss", word)]
        kinds = dict.fromkeys(map(self._layers.kind, part.ranges[0]))
        return [*words, *(word for kind in kinds if (word := _NOTABLE.get(kind)))][:_MOST_STEPS]

    def summary(self, part: Part) -> list[str]:
        """The main things in a closed block that has nothing else to say."""
        if "quantiz" in part.kind.lower():
            entries = self._layers.entries[part.start : part.stop]
            tables = {p.shape for entry in entries for p in entry.result.params}
            if len(tables) == 1 and len(shape := tables.pop()) == 2:
                return [f"codebook of {shape[0]}×{shape[1]}"]
        counts: Counter[str] = Counter()
        for child in {uncalled(child.id): child for child in part.children}.values():
            is_a_layer = self._layers.family(child.start) in ("weights", "attention", "recurrent")
            is_a_layer = is_a_layer and (
                self._layers.kind(child.start) != "parameter" or is_telling(child.name)
            )
            if not _follows_a_layer(child, self._layers) and (child.children or is_a_layer):
                title, _, copies = self._readers.of([child])
                counts[title] += copies
        # A list of bare layers would pass for a row of them.
        are_bare = all(re.search(" conv$|^Linear|^Head$", title) for title in counts)
        are_bare = are_bare or any(re.fullmatch(r"Stage \d", title) for title in counts)  # one among others
        counts = counts if len(counts) <= _MOST_STEPS else self._recurring(part) or counts
        return [] if are_bare or len(counts) > _MOST_STEPS else [with_count(*each) for each in counts.items()]

    def _recurring(self, part: Part) -> Counter[str]:
        """The classes of which it holds several blocks, if those are most of it."""
        counts, size, pending = Counter[str](), Counter[str](), [(child, 1) for child in part.children]
        for child, times in pending:
            if child.found or is_container(child.kind):
                pending += ((each, times * child.copies) for each in child.children)
            elif child.period >= LEAST_IN_A_BLOCK and not child.stands_for:
                counts[title := self._readers.class_of(child)] += times * child.copies
                size[title] += times * (child.stop - child.start)
        counts = Counter({title: count for title, count in counts.items() if count > 1})
        return counts if 2 * sum(size[title] for title in counts) > part.period else Counter()

    def around(self, stage: Part) -> tuple[str, str]:
        """The pools and joins before and after the blocks that a stage is called after."""
        layers, children = self._layers, stage.children
        blocks = [at for at, child in enumerate(children) if child.children and not child.stands_for]

        def said(parts: list[Part]) -> str:
            steps = (p for p in parts if layers.family(p.start) == "pool" or len(layers.feeds(p.start)) > 1)
            titles = (self._readers.of([step]).title for step in steps if not step.children)
            return ", ".join(dict.fromkeys(map(uncapitalised, titles)))

        if not blocks or any(
            layers.family(c.start) == "weights" for c in children if c.is_chain or not c.children
        ):
            return "", ""
        return said(children[: blocks[0]]), said(children[blocks[-1] + 1 :])

    def leading_norm(self, part: Part) -> list[str]:
        """That of attention or an MLP, which would seem to have none."""
        first = part.children[0] if part.role and part.children else None
        is_a_norm = (
            first and (first.stands_for if first.children else self._layers.family(first.start)) == "norm"
        )
        word = self._readers.of([first]).title if first and is_a_norm else ""
        return [f"{SHORT.get(word, word)} first"] * bool(word)

    def plain_layers(self, part: Part) -> str:
        """What a block is that only runs its layers in turn, as `7 conv layers`."""
        layers, numbers = self._layers, range(part.start, part.start + part.period)
        weighted = [layers.kind(n) for n in numbers if layers.family(n) == "weights"]
        is_one = not (part.stands_for or part.role or re.search(r"\d$", part.name))
        is_plain = is_one and layers.take_one_each(numbers)
        pools = sum("pool" in layers.kind(n) for n in numbers)
        said = ", ".join([f"{len(weighted)} conv layers", *[counted(pools, "pool")] * bool(pools)])
        return said * (is_plain and len(weighted) > 2 and all("conv" in k for k in weighted))

    def depthwise(self, part: Part) -> list[str]:
        """The kernel of a stage's one depthwise convolution, and how far its blocks widen their input for that."""
        layers = self._layers
        numbers = [n for n in range(part.start, part.stop) if window_of(layers.entries[n]).is_depthwise]
        kernels = {window_of(layers.entries[n]).kernel for n in numbers}
        if (
            len(kernels) != 1
            or not self._with_options
            or layers.report.model.dialect.policy.channels != "first"
        ):
            return []
        copies = [
            copy
            for block in (part.children if len(numbers) > part.copies else [part])
            for copy in block.ranges
        ]
        ends = ((layers.feeds(copy[0])[:1], [(n, 0) for n in numbers if n in copy][:1]) for copy in copies)
        widths = [
            [(layers.entries[n].result.outputs[i].shape or (0, 0))[1] for n, i in (*taken, *widened)]
            for taken, widened in ends
        ]
        ratios = {_ratio(*pair) if len(pair) == 2 else 0 for pair in widths}
        said = " to ".join(map(str, sorted({min(ratios), max(ratios)})))
        return [f"k = {min(kernels).partition('×')[0]}", *[f"expansion {said}"] * (min(ratios) > 1)]


def _ratio(narrow: Size, wide: Size) -> int:
    """It is 0 unless it is a whole number."""
    return (
        wide // narrow
        if isinstance(narrow, int) and isinstance(wide, int) and narrow and not wide % narrow
        else 0
    )


def _follows_a_layer(part: Part, layers: Layers) -> bool:
    return (part.stands_for if part.children else layers.family(part.start)) in ("norm", "activation")
