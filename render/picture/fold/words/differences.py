"""Where one layer is drawn for several that are not all equal, words for how they differ."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import ATTENTIONS, Part
from modelviz.render.picture.fold.words.attention import words_on_attention
from modelviz.render.picture.fold.words.names import uncapitalised
from modelviz.render.picture.fold.words.operations import heads_of, of_experts, operation_of, window_of
from modelviz.render.picture.fold.words.resampling import growth
from modelviz.render.picture.fold.words.wording import shortened

SAME_SHAPE, _NEW_SHAPE = "if the shapes match", "if the shape changes"
_SHORTCUT, _NOT_IN_THE_FIRST = f"a shortcut {_NEW_SHAPE}", "not in the first block"
_EVERY_OTHER, NOT_IN_THE_LAST = "in every other block", "not in the last block"
_IN_THE_LAST, _ANY_FACTOR = "only in the last block", "the factor varies"
_IN_THE_FIRST = "only in the first block"
_ANY_KERNEL, _ANY_STRIDE = "kernel varies", "stride varies"
RULES = SAME_SHAPE, _NEW_SHAPE, _NOT_IN_THE_FIRST, NOT_IN_THE_LAST, _IN_THE_FIRST, _IN_THE_LAST, _EVERY_OTHER
"""Each says which blocks have a layer, better than a count does."""
_NORM, _ACTIVATION = "[BGIL]N", r"\w*LU6?|\w*[Ss]wish|Mish"
_RANGE = lazy_pattern(r"(dilation) \d+ to \d+|(?:\d+|up) to \d+ (groups|heads)")


def among_near_copies(root: Part, layers: Layers) -> dict[int, str]:
    notes = {}
    for part in root.walk():
        for number in part.ranges[0] if part.lengths else ():
            twins = part.copies_of(number)
            lacking = [copy for copy in part.ranges if not any(twin in copy for twin in twins)]
            note = difference(number, twins, [c for c in part.ranges if c not in lacking], lacking, layers)
            note = note.replace(f" · {_IN_THE_FIRST}", "")
            notes[number] = note.replace(f"in 1 of {part.copies}", "in the first only")
    return {number: note for number, note in notes.items() if note}


def difference(
    number: int, twins: Sequence[int], having: Sequence[range], lacking: Sequence[range], layers: Layers
) -> str:
    """Layer `number` is drawn for `twins`, of the blocks in `having`. The `lacking` blocks have no such layer."""
    total, keep = len(twins) + len(lacking), {_keeps_the_shape(block, layers) for block in lacking}
    words = [f"in {len(twins)} of {total}"] * bool(lacking)
    kept = {_keeps_the_shape(block, layers) for block in having} if lacking else set()
    if keep == {False} and _adds_its_input(number, having, layers):
        words.append(SAME_SHAPE)
    elif (
        lacking
        and all(_is_a_shortcut(twin, layers) for twin in twins)
        and (keep == {True} or all(_has_a_residual(block, layers) for block in lacking))
    ):
        words.append(_SHORTCUT)
    elif len(having) == 1 < len(lacking) and having[0].start > max(each.start for each in lacking):
        words.append(_IN_THE_LAST)
    elif keep == {True} and kept == {False} and layers.kind(number) != "add":
        words.append(_NEW_SHAPE)
    elif len(having) == 1 < len(lacking) and having[0].start < min(each.start for each in lacking):
        words.append(_IN_THE_FIRST)
    elif len(lacking) == len(twins) > 1 and _alternate(having, lacking):
        words.append(_EVERY_OTHER)
    elif len(lacking) == 1 < len(twins) and lacking[0].start < min(twins):
        words.append(_NOT_IN_THE_FIRST)
    elif len(lacking) == 1 < len(twins) and lacking[0].start > max(twins):
        words.append(NOT_IN_THE_LAST)
    windows = [window_of(layers.entries[twin]) for twin in twins]
    kernels = sorted({window.kernel for window in windows} - {window_of(layers.entries[number]).kernel})
    words += [f"or {', '.join(kernels)}"] * bool(kernels)
    if layers.family(number) in ("norm", "activation"):
        words += (
            f"or {kind}"
            for kind in sorted(
                {shortened(layers.entries[n].node.op.kind) for n in twins}
                - {shortened(layers.entries[number].node.op.kind)}
            )
        )
    strides = Counter(window.stride for window in windows)
    if len(strides) > 1:
        words += (f"{stride} in {count} of {total}" for stride, count in strides.items() if stride)
    words += _range_of({window.rate for window in windows}, "dilation {} to {}")
    groups = (re.search(r"(\d+) groups", layers.entries[twin].node.op.describe()) for twin in twins)
    words += _range_of({int(found[1]) if found else 1 for found in groups}, "{} to {} groups")
    if re.search("upsampl|interpolate", layers.kind(number)):
        words += [_ANY_FACTOR] * (len({growth(twin, layers) for twin in twins}) > 1)
    heads = {heads_of(layers.entries[twin], layers.report) or 0 for twin in twins}
    return " · ".join([*words, *_range_of(heads, "{} to {} heads" if min(heads) else "up to {1} heads")])


def _adds_its_input(number: int, blocks: Sequence[range], layers: Layers) -> bool:
    """Whether it takes what the first layer of its block does, and is a sum or a norm on the way to one."""
    first = {feed for block in blocks if number in block for feed in layers.feeds(block.start)}
    total = layers.last_use[number] if layers.family(number) == "norm" else number
    return layers.kind(total) == "add" and not first.isdisjoint(layers.feeds(number))


def _has_a_residual(block: range, layers: Layers) -> bool:
    return any(_adds_its_input(number, [block], layers) for number in block)


def _range_of(values: set[int], form: str) -> list[str]:
    return [form.format(min(values), max(values))] if len(values) > 1 else []


def _alternate(having: Sequence[range], lacking: Sequence[range]) -> bool:
    in_order = sorted([*having, *lacking], key=lambda block: block.start)
    return all((one in having) != (other in having) for one, other in pairwise(in_order))


def apart_from(blocks: Sequence[Part], others: Sequence[Part], layers: Layers) -> str:
    """A stride or a layer that all of `blocks` have and none of `others`, to follow a title that they share."""

    def features(block: Part) -> list[str]:
        entries = [layers.entries[n] for n in block.ranges[0]]
        telling = (each for each in entries if each.node.op.family in ("weights", "pool", "attention"))
        names = (uncapitalised(operation_of(each)[0]) for each in telling if each.node.op.kind != "parameter")
        strides = [{window_of(layers.entries[n]).stride for n in copy} for copy in block.ranges]
        sums = [layers.feeds(n) for n in block.ranges[0] if layers.kind(n) == "add"][-1:]
        projects = any(len(terms) == 2 and min(terms)[0] >= block.start for terms in sums)
        shortcut = ["a projection"] * (
            projects and not _keeps_the_shape(block.ranges[0], layers) and not block.attends
        )
        attention = ["attention"] * block.attends
        attention += (
            words_on_attention(p, layers, False)[0].lower() for p in block.walk() if p.role in ATTENTIONS
        )
        experts = ["experts"] * any(map(of_experts, entries))
        return [
            *attention,
            *experts,
            *filter(None, sorted(set.intersection(*strides))),
            *shortcut,
            *names,
        ]

    own, theirs = list(map(features, blocks)), {word for block in others for word in features(block)}
    found = (word for word in own[0] if word not in theirs and all(word in each for each in own))
    return next((f"with {word}" for word in found), "")


def for_a_block(notes: Sequence[str]) -> str:
    """Of the notes on its layers, what holds for them all, which blocks have it, or else its heads."""
    heads = (word for note in notes for word in note.split(" · ") if word.endswith(" heads"))
    if len(set(notes)) == 1:
        return notes[0]
    shares = [share_in(note) for note in notes]
    windows = {_ANY_KERNEL: r"(^| · )or \d", _ANY_STRIDE: r"stride \S+ in"}
    varying = [word for word, sign in windows.items() if any(re.search(sign, note) for note in notes)]
    if not all(shares):
        return next(heads, " · ".join(varying))
    share = max(shares, key=lambda share: (len(share), share))
    words = notes[shares.index(share)].replace(_SHORTCUT, _NEW_SHAPE).split(" · ")
    return " · ".join([share, *(word for word in words if word in RULES), *varying])


def for_a_chain(notes: Iterable[str]) -> str:
    """Each word of the notes on a layer, its norm and its activation, once."""
    words = dict.fromkeys(word for note in notes for word in note.split(" · ") if word)
    return " · ".join(word for word in words if not (word == _NEW_SHAPE and _SHORTCUT in words))


def share_in(note: str) -> str:
    """
    >>> share_in("in 2 of 3 · or 5×5"), share_in("stride 2 in 1 of 3")
    ('in 2 of 3', '')
    """
    return note.partition(" · ")[0] * note.startswith("in ")


def in_a_figure(title: str, notes: Sequence[str], difference: str) -> tuple[str, list[str]]:
    """A box's title and notes, with the difference as a paper would put it.

    >>> in_a_figure("1×7×7 conv", ["stride 2"], "or 1×3×3 · stride 2 in 1 of 9")
    ('1×k×k conv', ['k = 3 or 7', 'stride 1 or 2'])
    >>> in_a_figure("3×3 conv", ["IN, ReLU"], "or BN")
    ('3×3 conv', ['IN or BN, ReLU'])
    """
    words = difference.split(" · ")
    if _ANY_FACTOR in words:
        title = re.sub(r"^\d+× upsample", "Upsample", title)
    if _ANY_KERNEL in words:  # it would list the layers of one block as if they were those of each
        notes = [re.sub(r"\b(?!1(×1)+ )\d+(×\d+)+ (?=[a-z])|^k = \d+$", "", each) for each in notes]
    if _SHORTCUT in words:
        return "Shortcut", [f"identity, or {title}", _NEW_SHAPE]
    if _NEW_SHAPE in words and "shortcut" in notes[:1] and notes[1:]:
        return "Shortcut", ["identity, or", *notes[1:], _NEW_SHAPE]
    ranges = [found for word in words if (found := _RANGE.fullmatch(word))]
    varying = [found[1] or found[2] for found in ranges] + ["stride"] * ("stride" in difference)
    kept = [note for note in notes if not any(name in note.split() for name in varying)]
    for kernels in (word for word in words if re.match(r"or \d", word)):
        if lengths := [note for note in kept if note.startswith("kernel ")]:
            each = sorted(re.findall(r"\d+", f"{lengths[0]} {kernels}"), key=int)
            kept[kept.index(lengths[0])] = f"kernel {_any_of(each)}"
            continue
        title, said = _with_any_kernel(title, kernels)
        kept.append(said)
    if strides := re.findall(r"stride (\S+) in (\d+) of (\d+)", difference):
        share = re.match(r"in (\d+)", difference)
        has_none = sum(int(count) for _, count, _ in strides) < int(share[1] if share else strides[0][2])
        kept.append(f"stride {_any_of(['1'] * has_none + sorted(step for step, _, _ in strides))}")
    kept += (found[0] for found in ranges)
    if share := re.match(r"in (\d+) of (\d+)", difference):
        kept.append(
            next((word for word in words if word in RULES), f"in {share[1]} of the {share[2]} blocks")
        )
        kept += ["else identity"] * (_NEW_SHAPE in words)
    for optional in filter(None, (re.fullmatch(r"(\w+) in \d+ of \d+", word) for word in words)):
        title, *kept = (re.sub(rf"\b{optional[1]}\b", r"optional \g<0>", each) for each in (title, *kept))
    for other in [word for word in words if re.fullmatch(r"or [A-Za-z]\w+", word)]:
        like = _NORM if re.fullmatch(f"or {_NORM}", other) else _ACTIVATION
        said_in_place = [
            re.sub(rf"\b({like})\b", rf"\g<0> {other}", each, count=1) for each in (title, *kept)
        ]
        if said_in_place != [title, *kept]:
            title, *kept = said_in_place
            words.remove(other)
    return title, [*kept, *(word for word in words if re.search(r"^or \D|in the first only", word))]


def _with_any_kernel(title: str, others: str) -> tuple[str, str]:
    """The title with `k` for the sides that differ, and what `k` is. Unchanged, if one number can't say that."""
    own, _, rest = title.partition(" ")
    kernels = [each.split("×") for each in (own, *others.removeprefix("or ").split(", "))]
    varying = {sides for sides in zip(*kernels) if len(set(sides)) > 1}
    if "×" not in own or len(varying) != 1 or len(set(map(len, kernels))) > 1:
        return title, others
    kernel = "×".join("k" if sides in varying else sides[0] for sides in zip(*kernels))
    return f"{kernel} {rest}", f"k = {_any_of(sorted(set(min(varying)), key=int))}"


def _any_of(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _keeps_the_shape(block: range, layers: Layers) -> bool:
    """Whether it gives the shape of a value that it takes, whatever the order of the axes."""

    def sizes(number: int, index: int) -> set[tuple[str, ...]]:
        values = layers.entries[number].result.outputs[index:][:1]
        return {tuple(sorted(map(str, value.shape or ()))) for value in values}

    entering = {feed for number in block for feed in layers.feeds(number) if feed[0] < block.start}
    leaving = [sizes(n, 0) for n in block if n == block[-1] or layers.last_use[n] >= block.stop]
    return not entering or any(sizes(*feed) in leaving for feed in entering)


def _is_a_shortcut(number: int, layers: Layers) -> bool:
    """Whether it is a convolution or a pool that changes the shape, alone with its norm on a shortcut."""
    if (
        not (window_of(layers.entries[number]).kernel or layers.family(number) == "pool")
        or len(feeds := layers.feeds(number)) != 1
    ):
        return False
    user = layers.last_use[number]
    user = layers.last_use[user] if layers.family(user) == "norm" else user
    before, after = (layers.entries[n].result.outputs[index].shape for n, index in (feeds[0], (number, 0)))
    is_shared = sum(feeds[0] in layers.feeds(n) for n in range(feeds[0][0], user)) > 1
    return layers.kind(user) == "add" and before != after and is_shared
