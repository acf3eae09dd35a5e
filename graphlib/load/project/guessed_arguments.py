"""Guesses a constructor's argument from its name, its annotation and its use, where the project gives none."""

from __future__ import annotations

import ast
import re
import sys
import zlib
from collections.abc import Iterator
from typing import Any

_WIDTH = object()
_BY_NAME: tuple[tuple[str, Any], ...] = (
    (
        r"(use|is|with|has|do|add|return|no)_.*|bias|affine|causal|training|verbose|.*_flag|.*_first|.*_all",
        True,
    ),
    (r".*drop.*|p|.*(_prob|_rate|momentum|radius|alpha|beta|gamma|_weight)|lr", 0.1),
    (r"eps.*", 1e-5),
    (r"temp.*|tau|.*scale|max_action|margin|sigma|std", 1.0),
    (r"device", "cpu"),
    (r"act(iv(ation)?)?", "relu"),
    (r".*pad.*_(idx|id|index)|.*(bos|eos|sos).*|.*_(idx|index|id)|padding", 0),
    (r"((n|num)_?)?(attn_|attention_|kv_)?heads?|.*_heads|h", 4),
    (r"stride.*|dilation.*|groups", 1),
    (r"k|kernel.*|k_?size|top_?k|order|period", 3),
    (
        r"(.*_)?(depth|layers?|blocks?|rounds|levels?|stages?|factor|mult|ratio|expansion|repeats?)|n_?layers?|n",
        2,
    ),
    (r"(.*_)?(patch|window)(_?(size|len|length))?", 4),
    (r"(img|image|input)_?(size|res|resolution)|resolution|(img_|image_)?(height|width_px)", 32),
    (r"(img|image|input)_shape", (3, 32, 32)),
    (r".*(seq|max|block|context).*(len|length|size)|.*_len(gth)?|length", 24),
    (r".*vocab.*|.*tokens|.*words|num_embeddings", 100),
    (r".*(class(es)?|labels|tags)", 10),
    (
        r"(n|num)_?[a-z].*|.*(dim|size|channels?|features?|units|width|hid(den)?|embed|planes|_in|_out)|d_\w+",
        _WIDTH,
    ),
)
_WIDTHS = (48, 80, 96, 112, 144, 160, 176)
_LISTS = re.compile(
    r".*(_list|dims|sizes|rates|ratios|mults)|depths|widths|strides|kernels|dilations|dropouts"
)
_A_SIZE = re.compile(r"(?i)(n|num|d)_\w+|\w*(size|dim|len|length|channels)")
_READS_A_LIST = ("len", "sum", "zip", "enumerate", "reversed", "list", "tuple")
_BY_ANNOTATION = {"bool": True, "float": 0.5}

ATTEMPTS = 2
"""In the first, each width differs from the rest. In the second all are equal, as a residual block needs."""


def guess_for_a_size(name: str) -> int | None:
    value = _by_name(name, 0) if _A_SIZE.fullmatch(name) else None
    return value if type(value) is int and value > 1 else None


def guess(name: str, annotation: str, owner: ast.ClassDef | None, attempt: int) -> tuple[Any, str]:
    """A value, and its source text."""
    uses = list(_uses(name, owner)) if owner else []
    if text := _as_a_layer(name, annotation, uses):
        text = text if "torch" in sys.modules else "lambda x: x"  # for a module of JAX
        return eval(text, {"nn": sys.modules.get("torch.nn")}), text
    compared = (side for use in uses if isinstance(use, ast.Compare) for side in ast.walk(use))
    constants = (each.value for each in compared if isinstance(each, ast.Constant))
    word = next((each for each in constants if isinstance(each, str)), None)
    is_said = _LISTS.fullmatch(name) or re.match(r"(?i)(\w+\.)?(list|tuple|sequence)", annotation)
    is_a_list = bool(is_said) or (any(map(_reads_a_list, uses)) and "shape" not in name)
    value = word or _by_name(re.sub(r"_list$|(?<!las)s$", "", name) if is_a_list else name, attempt)
    if annotation in _BY_ANNOTATION and type(value).__name__ != annotation:
        value = _BY_ANNOTATION[annotation]
    if value is None or (annotation == "int" and type(value) is not int):
        is_a_flag = uses and all(isinstance(use, ast.If | ast.IfExp | ast.Assign) for use in uses)
        value = (
            True
            if is_a_flag and any(not isinstance(use, ast.Assign) for use in uses)
            else _width(name, attempt)
        )
    if is_a_list and not word:
        value = [
            value + 16 * at * (attempt == 0) if type(value) is int and value > 16 else value
            for at in range(3)
        ]
        value = tuple(value)
    return value, repr(value)


def _by_name(name: str, attempt: int) -> Any:
    value = next((value for pattern, value in _BY_NAME if re.fullmatch(pattern, name.lower())), None)
    return _width(name, attempt) if value is _WIDTH else value


def _width(name: str, attempt: int) -> int:
    return 64 if attempt else _WIDTHS[zlib.crc32(name.encode()) % len(_WIDTHS)]


def _uses(name: str, owner: ast.ClassDef) -> Iterator[ast.AST]:
    """The nodes that hold `name` or `self.name`."""
    for node in ast.walk(owner):
        if any(_is_it(child, name) for child in ast.iter_child_nodes(node)):
            yield node


def _is_it(node: ast.AST, name: str) -> bool:
    is_own = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
    said = getattr(node, "attr" if is_own else "id", None)
    return said == name and isinstance(getattr(node, "ctx", None), ast.Load)


def _reads_a_list(use: ast.AST) -> bool:
    if isinstance(use, ast.Call):
        return getattr(use.func, "id", "") in _READS_A_LIST
    is_indexed = isinstance(use, ast.Subscript) and not isinstance(use.slice, ast.Name | ast.Attribute)
    return is_indexed or isinstance(use, ast.For | ast.comprehension | ast.Starred)


def _as_a_layer(name: str, annotation: str, uses: list[ast.AST]) -> str | None:
    """`self.fn(x)` calls a layer, and `norm_layer(dim)` makes one."""
    callees = [use.func for use in uses if isinstance(use, ast.Call) and _is_it(use.func, name)]
    is_named_so = (
        name in ("model", "module", "net", "fn", "layer", "backbone", "encoder", "decoder") and not callees
    )
    if (
        any(isinstance(each, ast.Attribute) for each in callees)
        or annotation.endswith("Module")
        or is_named_so
    ):
        return "nn.Identity()"
    return "nn.Identity" if callees else None
