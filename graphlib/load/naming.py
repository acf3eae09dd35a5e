"""Reads the name of a model: a path, `file.py:NAME`, `package.module:NAME` or `hf:ID`. Nothing is run here."""

from __future__ import annotations

import os
import re
from pathlib import PurePath
from typing import Literal, NamedTuple

HUB = "hf:"


class Name(NamedTuple):
    kind: Literal["path", "python", "module", "hub"]
    source: str
    """The path, the module's dotted name, or the id with its `hf:`."""
    member: str | None = None
    """What follows the colon: a name, a call or a method."""

    @property
    def is_code(self) -> bool:
        return self.kind in ("python", "module")


def read_name(target: str, folder: str = "") -> Name:
    """
    >>> tuple(read_name("net.py:Net(2).decode")), tuple(read_name("torchvision.models:resnet18"))
    (('python', 'net.py', 'Net(2).decode'), ('module', 'torchvision.models', 'resnet18'))
    >>> read_name("hf:org/name@v1").kind, read_name("a:b/c.yaml").kind
    ('hub', 'path')
    """
    if ":" in target and not os.path.exists(os.path.join(folder, target)):
        if target.startswith(HUB):
            return Name("hub", target)
        if match := re.fullmatch(r"(.*?\.(?:py|ipynb)):(\w.*)", target, re.IGNORECASE | re.DOTALL):
            return Name("python", match[1], match[2])
        module, _, member = target.partition(":")
        if all(map(str.isidentifier, module.split("."))) and re.fullmatch(r"(?s)\w[\w.]*([(\[].*)?", member):
            return Name("module", module, member)
    is_python = target.lower().endswith((".py", ".ipynb")) and not os.path.isdir(os.path.join(folder, target))
    return Name("python" if is_python else "path", target)


def within(folder: str, target: str) -> str:
    """A name that a file in `folder` gives, as it is spelled from the current folder."""
    name = read_name(target, folder)
    if name.kind == "module" and os.path.realpath(folder) != os.path.realpath(os.curdir):
        stem = os.path.join(*name.source.split("."))
        files = (f"{stem}.py", os.path.join(stem, "__init__.py"))
        own = next((file for file in files if os.path.isfile(os.path.join(folder, file))), None)
        name = Name("python", own, name.member) if own else name
    if name.kind in ("module", "hub"):
        return target
    return ":".join(filter(None, (joined(folder, name.source), name.member)))


def joined(folder: str, path: str) -> str:
    """Without `..` where that names the same file, which it doesn't behind a link."""
    whole = os.path.join(folder, path)
    short = os.path.normpath(whole)
    return short if os.path.realpath(short) == os.path.realpath(whole) else whole


def stem_of(target: str, folder: str = "") -> str:
    """The path of a picture beside the model, less its extension. With no file, it is in `folder`.

    >>> stem_of("nets/a.py:Net"), stem_of("timm:create_model('resnet18')"), stem_of("hf:org/gpt2@main")
    ('nets/a', 'resnet18', 'gpt2')
    """
    name = read_name(target)
    if name.kind == "hub":
        return os.path.join(folder, _safe(PurePath(target.removeprefix(HUB).partition("@")[0]).name))
    if name.kind == "module":
        member = name.member or ""
        text = re.match(r"""[\w.]+\(\s*['"]([^'"]+)""", member)
        return os.path.join(folder, _safe(text[1] if text else member.partition("(")[0]))
    return os.path.join(target, "config") if os.path.isdir(target) else os.path.splitext(name.source)[0]


def _safe(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-") or "model"
