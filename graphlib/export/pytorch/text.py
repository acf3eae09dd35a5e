"""Python text: names that are safe, prose that stays prose, and lines that fit."""

from __future__ import annotations

import ast
import keyword
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib import resources

WIDTH = 100

_USED_BY_THE_CODE = (
    "self torch nn F math Tensor Model range sum min max sqrt each round len super int float bool tuple"
)
_OF_EVERY_MODULE = """forward training train eval to to_empty type float half double bfloat16 cpu cuda xpu ipu mtia
    apply parameters modules children buffers compile state_dict load_state_dict zero_grad share_memory extra_repr
    add_module named_parameters named_modules named_children named_buffers register_buffer register_parameter
    register_module get_parameter get_buffer get_submodule set_submodule dump_patches call_super_init T_destination"""
LOOK_LIKE_DIGITS = ("l", "I", "O")


@cache
def helpers() -> dict[str, str]:
    """The functions and classes that stand in for what PyTorch lacks, each after those that it uses."""
    parts = resources.files(__package__).joinpath("helpers.txt").read_text("utf-8").strip().split("\n\n\n")
    return {re.split(r"\W", part)[1]: part for part in parts}


class Names:
    """Hands out identifiers that differ from each other, and from every name that the code needs."""

    def __init__(self, taken: Iterable[str] = (), *, are_attributes: bool = False) -> None:
        reserved = _OF_EVERY_MODULE.split() if are_attributes else (*_USED_BY_THE_CODE.split(), *helpers())
        self.taken = {*reserved, *taken, *keyword.kwlist, *(() if are_attributes else LOOK_LIKE_DIGITS)}
        self._reserved = frozenset(self.taken)

    def new(self, wanted: str, prefix: str = "layer_") -> str:
        name = base = identifier(wanted, prefix)
        if name in self._reserved:
            name = f"{base}_"
        count = 1
        while name in self.taken:
            name = f"{base}{'_' * (not base[0].isupper())}{(count := count + 1)}"
        self.taken.add(name)
        return name


def identifier(text: str, prefix: str) -> str:
    """
    >>> identifier("3a", "layer_"), identifier("cyclic shift", ""), identifier("__class__", "")
    ('layer_3a', 'cyclic_shift', 'class')
    """
    letters = (each if f"_{each}".isidentifier() else "_" for each in unicodedata.normalize("NFKC", text))
    name = re.sub("_+", "_", "".join(letters)).strip("_")[:60]
    return name if name.isidentifier() else f"{prefix}{name}".rstrip("_")


def class_name(kind: str) -> str:
    return identifier(
        "".join(part[:1].upper() + part[1:] for part in identifier(kind, "block").split("_")), "Block"
    )


def prose(text: object) -> str:
    """`text` on one line, with nothing in it that could end a comment or steer an editor."""
    return " ".join("".join(each if each.isprintable() else " " for each in str(text)).split())


def comment(text: object, indent: str) -> list[str]:
    words = re.sub(r"(?i)\b(noqa|ruff|fmt|type|isort|flake8):?", lambda word: f"'{word[1]}'", prose(text))
    return textwrap.wrap(words, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def docstring(paragraphs: Iterable[object], indent: str) -> list[str]:
    lines: list[str] = []
    for paragraph in filter(None, map(prose, filter(None, paragraphs))):
        wrapped = textwrap.wrap(paragraph, WIDTH - len(indent) - 8)
        lines += ["", *(line.replace("\\", "\\\\").replace('"', '\\"') for line in wrapped)]
    if len(lines) < 3:
        return [f'{indent}"""{line}"""' for line in lines[1:]]
    return [f'{indent}"""{lines[1]}', *(line and indent + line for line in lines[2:]), f'{indent}"""']


def statement(code: str, indent: str, note: str = "") -> list[str]:
    """One statement, or the head of a loop, in the usual style. `note` goes beside it if there is room."""
    code = re.sub(r"(?<![\w.])sqrt\(", "math.sqrt(", code)
    if code.endswith(":"):
        return [indent + _spelt(ast.parse(f"{code} pass").body[0]).partition("\n")[0]]
    node = ast.parse(code).body[0]
    assert isinstance(node, ast.Assign | ast.Return | ast.Expr) and node.value
    head = "return " if isinstance(node, ast.Return) else ""
    if isinstance(node, ast.Assign):
        head = f"{_bare(node.targets[0])} = "
    first, *rest = _fitted(node.value, indent, head, "")
    lines = [first, *(part for line in rest for part in _cut(line))]
    if note and len(lines) == 1 and len(lines[0]) + len(note) + 4 <= WIDTH:
        return [f"{lines[0]}  # {note}"]
    return [*comment(note, indent), *lines]


def expression(code: str) -> str:
    return _spelt(ast.parse(code, mode="eval"))


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


def _spelt(node: ast.AST) -> str:
    text = ast.unparse(node).replace("'", '"')  # the code's only strings are ours, and plain words
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.GeneratorExp):
        return f"{_spelt(node.func)}{_spelt(node.args[0])}"
    return text


def _cut(line: str) -> list[str]:
    """The last resort for a line that is still too long. It stands inside brackets, so any space will do."""
    indent = " " * (len(line) - len(line.lstrip()))
    return textwrap.wrap(
        line, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _bare(node: ast.expr) -> str:
    return _spelt(node)[1:-1] if isinstance(node, ast.Tuple) and len(node.elts) > 1 else _spelt(node)


def _fitted(node: ast.expr, indent: str, head: str, tail: str) -> list[str]:
    line = f"{indent}{head}{_bare(node) if head.endswith(' ') else _spelt(node)}{tail}"
    inner = indent + "    "
    if len(line) <= WIDTH:
        return [line]
    if isinstance(node, ast.List | ast.Tuple):
        opening, closing = "[]" if isinstance(node, ast.List) else "()"
        items = [line for item in node.elts for line in _fitted(item, inner, "", ",")]
        return [f"{indent}{head}{opening}", *items, f"{indent}{closing}{tail}"]
    if isinstance(node, ast.GeneratorExp | ast.ListComp):
        loop = _spelt(node.generators[0]).strip()
        parts = [*_fitted(node.elt, inner, "", ""), inner + loop]
        if isinstance(node, ast.GeneratorExp):
            return [f"{indent}{head}(", *parts, f"{indent}){tail}"]
        return [f"{indent}{head}[", *parts, f"{indent}]{tail}"]
    if isinstance(node, ast.Call) and len(opening := f"{indent}{head}{_spelt(node.func)}(") <= WIDTH:
        together = _spelt(ast.Call(ast.Name(""), node.args, node.keywords))[1:-1]
        if len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
            together = _spelt(node.args[0])[1:-1]
            if len(inner + together) > WIDTH:
                return _fitted(node.args[0], indent, head + _spelt(node.func), tail)
        arguments = [*(("", each) for each in node.args), *((f"{k.arg}=", k.value) for k in node.keywords)]
        apart = [line for key, value in arguments for line in _fitted(value, inner, key, ",")]
        return [
            opening,
            *([inner + together] if len(inner + together) <= WIDTH else apart),
            f"{indent}){tail}",
        ]
    return [f"{indent}{head}(", *_broken(node, inner), f"{indent}){tail}"] if head else [line]


def _broken(node: ast.expr, indent: str) -> list[str]:
    """A long expression inside brackets, cut at its last operator or before its last method."""
    text = _spelt(node)
    first = node.left if isinstance(node, ast.BinOp) else None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        first = node.func.value
    if len(indent + text) <= WIDTH or first is None or not text.startswith(_spelt(first)):
        return _fitted(node, indent, "", "")
    if isinstance(first, ast.Name):
        return _fitted(node, indent, "", "")
    return [*_broken(first, indent), indent + text.removeprefix(_spelt(first)).lstrip()]
