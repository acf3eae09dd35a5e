"""First guesses at each argument of `forward`, from its name, its use and the module's own numbers."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from modelviz.graphlib.frontends.torch.forward_signature import Signature
from modelviz.graphlib.frontends.torch.inputs import guesses
from modelviz.graphlib.shapes.parse_template import read_template
from modelviz.graphlib.shapes.tensor import Dim, Tensor

BATCH = Dim(2, "batch")
EXACT_SIZES = re.compile(
    r"(img|image|input)_?(size|height|width|res|resolution|len|length)|seq(uence)?_?len(gth)?"
)
"""The names of numbers that say how large the input is. `max_len` only says how large it may be."""

_LENGTHS = re.compile(
    r"seq(uence)?_?len(gth)?|input_len(gth)?|window(_len)?|(n|num)_(patches|fields)|segment_size"
)
_SIDES = re.compile(r"(img|image|input)_?(size|height|res|resolution)|resolution|img_h")
_WIDTHS = re.compile(
    r"(in_?|input_|embed_|hidden_|latent_|n_?)?(dim|features?|channels?|embd|size)|d_model|width"
)
_SOME_LENGTH, _SOME_WIDTH, _SOME_SIDE = 24, 40, 64
_FLAGS = re.compile(
    r"(is|use|return|need|output|with|apply)_.*|train(ing)?|reverse|flag|sample|deterministic"
)
_BY_NAME = (
    (r".*masks?", ("bool[b, n]", None, "f32[b, n]", "bool[b, 1, n]", "bool[b, 1, 1, n]", "bool[b, n, n]")),
    (r"adj.*|a|.*_adj|laplacian|support", ("f32[b, n, n]", "f32[b, b]", "f32[n, n]")),
    (r"edge_index", ("i64[2, 30]",)),
    (r"max_(\w+_)?len(gth)?", ("length", None)),
    (r".*len(gth)?s", ("i64[b]",)),
    (r"t|times?|.*time_?steps?|steps?|sigmas?", ("i64[b]", "f32[b]")),
    (r"y|.*(label|target|class)(s|es)?|gt", ("i64[b]", "same", "i64[b, n]", "f32[b]", "f32[b, 10]")),
    (r"idx|.*ids|.*tokens?|.*_seq|words?|text|indices", ("i64[b, n]",)),
    (r"tau|delta|state|hx|h0|hidden|cache|past.*|.*_cache|.*weights?|bias", ("same", None)),
)
_ANY = (
    "f32[b, d]",
    "f32[b, n, d]",
    "f32[b, d, s, s]",
    "f32[b, d, n]",
    "i64[b, n]",
    "f32[b, n, 4, d]",
    "i64[b]",
)
_OTHER = (*_ANY, "f32[b]", "f32[b, d, d]", None, 1)


class Seeds:
    def __init__(self, module: nn.Module, signature: Signature, numbers: Mapping[str, Any]) -> None:
        self._module, self._signature, self._numbers = module, signature, numbers
        self._source = ""
        with suppress(OSError, TypeError):
            self._source = inspect.getsource(getattr(module, signature.method))
        self._length, self._side = self._stated(_LENGTHS), self._stated(_SIDES)
        self._width = self._stated(_WIDTHS) or _SOME_WIDTH

    def for_argument(self, name: str, first: Tensor | None) -> list[Any]:
        """Templates and plain values, the likeliest first. `first` is the guess for the first tensor."""
        annotation = self._signature.annotations.get(name)
        if words := re.findall(rf"""\b{name} == ["'](\w+)["']""", self._source):
            return list(dict.fromkeys(words))
        if plain := guesses.plain_example(annotation):
            return [{"2": 2, "0.5": 0.5, "False": False}.get(plain, "text")]
        if _FLAGS.fullmatch(name):
            return [False]
        by_name = next((texts for pattern, texts in _BY_NAME if re.fullmatch(pattern, name.lower())), ())
        if re.search(rf"\b{name}\b[^\n]*\b(Long|long|int64) [Tt]ensor", self._source):
            by_name = ("i64[b, n]", "i64[b]")
        if first is None:
            by_layers = self._by_layers()
            takes_ids = any(text.startswith("i") for text in by_layers) or not by_layers
            texts = [*self._by_size(name), *(by_name if takes_ids else ()), *by_layers, *_ANY, *by_name]
        else:
            texts = [*self._by_size(name), *by_name, "same", *self._by_layers()[:6], *_OTHER]
        made = [
            self._read(text, first) for text in texts if first or isinstance(text, str) and text != "same"
        ]
        rank = self._rank_of(name)
        return sorted(
            dict.fromkeys(made), key=lambda each: bool(rank) and getattr(each, "rank", None) != rank
        )

    def _by_size(self, name: str) -> Iterator[str]:
        """A constructor that takes `state_dim` says how wide `state` is."""
        stems = (name, "latent") if name in ("z", "noise") else (name,)
        for key in (f"{stem}_{ending}" for stem in stems for ending in ("dim", "size")):
            if type(self._numbers.get(key)) is int and not _SIDES.fullmatch(key):
                yield f"f32[b, {self._numbers[key]}]"

    def _by_layers(self) -> list[str]:
        texts = [
            text.replace("batch", "b").replace("seq", "n") for text in guesses.for_first_layers(self._module)
        ]
        shapes = (
            each for key, each in self._numbers.items() if re.fullmatch(r"(img|image|input)_shape", key)
        )
        stated = [f"f32[b, {', '.join(map(str, each))}]" for each in shapes if isinstance(each, list | tuple)]
        images = [
            re.sub(r"(, \d+), \d+, \d+\]", r"\1, s, s]", text) for text in texts if text.count(",") == 3
        ]
        starts_with_one = bool(texts) and texts[0].count(",") == 3
        if self._side:
            return [*stated, *images[:1], "f32[b, 3, s, s]", *texts]
        if self._length:
            return [
                *stated,
                *(text for text in texts[:2] if "n" in text),
                "f32[b, n, d]",
                "f32[b, d, n]",
                *texts,
            ]
        return [*stated, *(images[:1] if starts_with_one and "224" in texts[0] else ()), *texts]

    def _stated(self, names: re.Pattern[str]) -> int | None:
        values = (value for key, value in self._numbers.items() if names.fullmatch(key))
        sizes = (value[0] if isinstance(value, list | tuple) and value else value for value in values)
        return next((size for size in sizes if type(size) is int and size > 1), None)

    def _rank_of(self, name: str) -> int | None:
        """From `b, n, d = x.shape`, or from a comment such as `x: [batch, time, width]`."""
        unpacked = re.search(
            rf"(?m)^\s*\(?((?:\w+, *)+\w+)\)? *= *{name}\.(?:shape|size\(\))\s*(?:#|$)", self._source
        )
        said = re.search(rf"\b{name}\b *(?::|\(\w+\):)[^\n=]*?[(\[]((?:[\w*]+, *)+[\w*]+)[)\]]", self._source)
        is_set_before = unpacked and re.search(rf"\b{name} *= ", self._source[: unpacked.start()])
        match = said if is_set_before or not unpacked else unpacked
        return match[1].count(",") + 1 if match else None

    def _read(self, text: Any, first: Tensor | None) -> Any:
        if not isinstance(text, str):
            return text
        if text == "same":
            return first
        has_a_length = first is not None and (first.rank == 3 or (first.rank == 2 and first.dtype == "i64"))
        length = first.dims[1].size if first and has_a_length else self._length or _SOME_LENGTH
        if text == "length":
            return length
        sizes = {"n": length, "d": self._width, "s": self._side or _SOME_SIDE}
        template = read_template(re.sub(r"\b[nds]\b", lambda name: str(sizes[name[0]]), text))
        return template._replace(dims=tuple(dim if type(dim.size) is int else BATCH for dim in template.dims))
