"""Says how a state dict differs from a module's own: in groups, and with the likely cause."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.wording import counted, listed, quote
from modelviz.graphlib.frontends.torch.tensors import dtype_name
from modelviz.graphlib.frontends.torch.weights.checkpoint import UNKNOWN_DTYPE, nest_in

_MOST_GROUPS = 5
_PREFIX_CAUSES = {
    "module.": "DataParallel and DistributedDataParallel add",
    "_orig_mod.": "torch.compile adds",
}


class Differences(NamedTuple):
    missing: Sequence[str] = ()
    unexpected: Sequence[str] = ()
    misshapen: Sequence[str] = ()


def differences(own: Mapping[str, Any], state: Mapping[str, Any]) -> Differences:
    return Differences(
        [key for key in own if key not in state],
        [str(key) for key in state if key not in own],
        [key for key in own if key in state and not _fits(state[key], own[key])],
    )


def stored_once(own: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """For each tied weight that `state` lacks, what it holds under another of that weight's names."""
    held = {id(weight): state[key] for key, weight in own.items() if key in state}
    return {key: held[id(weight)] for key, weight in own.items() if key not in state and id(weight) in held}


def explain(
    own: Mapping[str, Any], state: Mapping[str, Any], found: Differences, headline: str, at: Location | None
) -> Diagnostic:
    """A nest or a prefix makes every key differ, so what would still differ without it is listed instead."""
    lines, hints = [], []
    if (nest := nest_in(state))[0] and not own.keys() & state.keys():
        keys, state = "".join(f"[{key!r}]" for key in nest[0]), nest[1]
        lines.append(f"its weights are inside {keys}")
        hints.append(f"load checkpoint{keys}")
        found = differences(own, state)
    if change := _prefix_change(own, state, found):
        old, new = change
        state = {_renamed(str(key), old, new): value for key, value in state.items()}
        line, hint = _about_prefix(old, new)
        lines.append(line)
        hints.append(hint)
        found = differences(own, {**stored_once(own, state), **state})
    if found.missing:
        lines.append(f"{counted(len(found.missing), 'missing key')}: {_grouped(found.missing, own)}")
    if found.unexpected:
        lines.append(
            f"{counted(len(found.unexpected), 'unexpected key')}: {_grouped(found.unexpected, state)}"
        )
    if found.misshapen:
        lines += _about_shapes(found.misshapen, own, state)
        if classes := _changed_classes(found.misshapen, own, state):
            hints.append(classes)
    if not hints and (found.missing or found.unexpected):
        hints.append("build the model as it was when it was saved, or rename the keys before loading them")
    message = f"{headline}: {lines[0]}" if len(lines) == 1 else "\n".join([f"{headline}:", *lines])
    return Diagnostic("error", "weights-mismatch", message, help="; then ".join(hints) or None, location=at)


def about_dtypes(
    own: Mapping[str, Any], state: Mapping[str, Any], source: str, at: Location | None
) -> list[Diagnostic]:
    groups: dict[tuple[torch.dtype, torch.dtype], list[str]] = {}
    for key, weight in own.items():
        stored = state.get(key)
        if (
            isinstance(weight, torch.Tensor)
            and isinstance(stored, torch.Tensor)
            and stored.dtype != weight.dtype
        ):
            groups.setdefault((stored.dtype, weight.dtype), []).append(key)
    return [
        Diagnostic(
            "note",
            "weights-dtype",
            f"{source} holds {counted(len(keys), 'key')} as {_name_of(stored)}, which loading converts to "
            f"the model's {_name_of(wanted)}: {listed(keys, most=2)}",
            location=at,
        )
        for (stored, wanted), keys in groups.items()
    ]


def _name_of(dtype: torch.dtype) -> str:
    if dtype == UNKNOWN_DTYPE:
        return "a dtype that this PyTorch lacks"
    return dtype_name(dtype) or str(dtype).removeprefix("torch.")


def _fits(stored: object, weight: object) -> bool:
    if not isinstance(weight, torch.Tensor) or is_lazy(weight):
        return True
    is_old_scalar = weight.ndim == 0 and getattr(stored, "ndim", None) == 1  # PyTorch accepts these
    return isinstance(stored, torch.Tensor) and (stored.shape == weight.shape or is_old_scalar)


def _prefix_change(
    own: Collection[str], state: Collection[str], found: Differences
) -> tuple[str, str] | None:
    """The start of the stored keys, and what has to stand in its place, if that makes most of them known."""
    wanted: dict[str, list[str]] = {}
    for key in found.missing:
        for start, rest in _cuts(key):
            wanted.setdefault(rest, []).append(start)
    votes: Counter[tuple[str, str]] = Counter()
    for key in found.unexpected:
        votes.update((key.removesuffix(rest), "") for _, rest in _cuts(key) if "" in wanted.get(rest, ()))
        votes.update(("", start) for start in wanted.get(key, ()))
        for wrapper in _PREFIX_CAUSES:  # a compiled part has it in the middle of its keys
            if f".{wrapper}" in key and "" in wanted.get(key.replace(f".{wrapper}", "."), ()):
                votes[wrapper, ""] += 1
    for change, count in votes.most_common(1):
        if 2 * count > min(len(found.missing), len(found.unexpected)):
            return change
    return None


def _cuts(key: str) -> list[tuple[str, str]]:
    """
    >>> _cuts("a.b.c")
    [('', 'a.b.c'), ('a.', 'b.c'), ('a.b.', 'c')]
    """
    return [(key[:at], key[at:]) for at in (0, *(dot.end() for dot in re.finditer(r"\.", key)))]


def _renamed(key: str, old: str, new: str) -> str:
    return f".{key}".replace(f".{old}", ".")[1:] if old in _PREFIX_CAUSES else new + key.removeprefix(old)


def _about_prefix(old: str, new: str) -> tuple[str, str]:
    if new:
        addition = f"{{{new!r} + k: v for k, v in state.items()}}"
        hint = f"load it into the part {quote(new[:-1])}, or add the prefix: {addition}"
        return f"its keys lack the prefix {quote(new)}", hint
    cause = f", which {_PREFIX_CAUSES[old]}" if old in _PREFIX_CAUSES else ""
    removal = f"replace({old!r}, '')" if old == "_orig_mod." else f"removeprefix({old!r})"
    return (
        f"its keys have the prefix {quote(old)}{cause}",
        f"remove the prefix: {{k.{removal}: v for k, v in state.items()}}",
    )


def _about_shapes(keys: Sequence[str], own: Mapping[str, Any], state: Mapping[str, Any]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for key in keys:
        groups.setdefault((_shape(state[key]), _shape(own[key])), []).append(key)
    lines = [
        f"{listed(_numbered(group), most=3)}: {stored} in the checkpoint, {wanted} in the model"
        for (stored, wanted), group in groups.items()
    ]
    rest = sum(map(len, list(groups.values())[_MOST_GROUPS:]))
    return [*lines[:_MOST_GROUPS], f"and {counted(rest, 'more key')} of another shape"] if rest else lines


def _shape(value: object) -> str:
    return str(list(value.shape)) if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"


def _changed_classes(keys: Sequence[str], own: Mapping[str, Any], state: Mapping[str, Any]) -> str | None:
    """Only the first axis differs, in the last layer and perhaps in auxiliary heads like it."""
    shapes = [(getattr(state[key], "shape", ()), own[key].shape) for key in keys]
    sizes = {(*stored[:1], *wanted[:1]) for stored, wanted in shapes}
    last = next((key for key in reversed(list(own)) if getattr(own[key], "ndim", 0) > 1), None)
    if last not in keys or len(sizes) > 1 or any(stored[1:] != wanted[1:] for stored, wanted in shapes):
        return None
    if len(size := sizes.pop()) < 2:
        return None
    layers = listed(dict.fromkeys(key.rpartition(".")[0] or key for key in keys))
    return (
        f"the number of classes seems to have changed from {size[0]} to {size[1]}: build the model with "
        f"{size[0]}, or to fine-tune, drop the keys of {layers} and load with strict=False"
    )


def _grouped(keys: Sequence[str], everything: Iterable[object]) -> str:
    """A block that is concerned as a whole stands for its keys, as in `layer4.*`."""
    among, totals = (  # PyTorch may excuse a batch norm's count, though the rest of its block is missing
        Counter(
            start for key in map(str, each) if not key.endswith("batches_tracked") for start, _ in _cuts(key)
        )
        for each in (keys, everything)
    )

    def group(key: str) -> str:
        starts = (start for start, _ in _cuts(key)[1:] if among[start] == totals[start] > 2)
        return next((f"{start}*" for start in starts), key)

    return listed(_numbered(map(group, keys)), most=_MOST_GROUPS + 3)


def _numbered(keys: Iterable[str]) -> list[str]:
    """
    >>> _numbered(["h.0.w", "h.1.w", "h.2.w", "h.7.w", "head.w"])
    ['h.{0-2,7}.w', 'head.w']
    """
    groups: dict[tuple[str, str | None], list[int]] = {}
    for key in keys:
        if match := re.fullmatch(r"(.*?(?<![^.]))(\d{1,9})(\..*)", key):
            groups.setdefault((match[1], match[3]), []).append(int(match[2]))
        else:
            groups[key, None] = []
    return [
        start if end is None else f"{start}{_ranges(numbers)}{end}"
        for (start, end), numbers in groups.items()
    ]


def _ranges(numbers: Iterable[int]) -> str:
    held = set(numbers)
    firsts, lasts = (sorted(n for n in held if n + step not in held) for step in (-1, 1))
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts))
    return text if len(held) == 1 else f"{{{text}}}"
