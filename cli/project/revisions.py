"""A model as it was at a git revision: `main:models/gpt.yaml`. The repository is only read."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.load.naming import read_name


@contextmanager
def checked_out(target: str) -> Iterator[str]:
    """The name to read `target` by. For a revision, the current folder is meanwhile in a copy of that revision."""
    revision, _, rest = target.partition(":")
    whole = read_name(target)
    may_be_one = revision and rest and whole.kind != "hub" and not os.path.exists(whole.source)
    tree = may_be_one and _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}")
    root = tree and _git("rev-parse", "--show-toplevel")
    if not tree or not root:
        if may_be_one and whole.kind != "module" and not os.path.isabs(target):
            why = "git knows no such revision here" if shutil.which("git") else "git is not installed"
            raise ModelvizError(f"no such file: {whole.source}; and as for the revision {revision}, {why}")
        yield target
        return
    name = read_name(rest, folder=os.devnull)  # the files of today have no say in how it is read
    path = None if name.kind == "module" else _path_in(tree, name.source, root)
    if path is None and whole.kind == "module":  # such as main:Net, in a repository with a branch main
        yield target
        return
    if path is None and name.kind != "module":
        raise ModelvizError(f"no such file: {name.source} in the revision {revision}")
    with TemporaryDirectory(prefix="modelviz-") as folder:
        copy = Path(folder, "tree").resolve()
        _export(tree, root, copy, None if name.is_code else path)
        here = copy / os.path.relpath(os.path.realpath(os.curdir), root)
        here.mkdir(parents=True, exist_ok=True)
        with chdir(here), _importing_from(copy, root):
            yield rest if path is None else os.path.relpath(copy / path) + rest.removeprefix(name.source)


def _git(*arguments: str, folder: str = os.curdir, given: str = "", **variables: str) -> str | None:
    """What git prints, or None if it fails."""
    if not shutil.which("git"):
        return None
    command, environment = ["git", "-C", folder, *arguments], {**os.environ, **variables}
    done = subprocess.run(command, input=os.fsencode(given), capture_output=True, env=environment)
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _path_in(tree: str, path: str, root: str) -> str | None:
    """The path from the repository's root. As in git, it is given so, unless it starts with a dot."""
    from_here = Path(os.path.relpath(os.path.join(os.path.realpath(os.curdir), path), root)).as_posix()
    is_relative = path.replace(os.sep, "/").split("/")[0] in (".", "..")
    for each in [from_here] if is_relative else [Path(os.path.normpath(path)).as_posix(), from_here]:
        is_inside = not os.path.isabs(each) and each.split("/")[0] != ".."
        if is_inside and (each == "." or _git("rev-parse", "--verify", f"{tree}:{each}")):
            return each
    return None


def _export(tree: str, root: str, copy: Path, path: str | None) -> None:
    """Write the files under `path`, or all of them. An index of our own leaves the user's alone."""
    variables = {"GIT_INDEX_FILE": str(copy.with_name("index"))}
    listed = path and _git("--literal-pathspecs", "ls-tree", "-r", "-z", tree, "--", path, folder=root)
    entries = [entry.split("\t", 1) for entry in (listed or "").split("\0")[:-1]]
    has_links = any(kind.startswith("120000") for kind, _ in entries)  # they may lead anywhere in the tree
    chosen = ["--all"] if path is None or has_links else ["-z", "--stdin"]
    if path is None:  # code needs its neighbours, but none of the weights that Git LFS would fetch
        variables["GIT_LFS_SKIP_SMUDGE"] = "1"
    names = "".join(f"{name}\0" for _, name in entries)
    for command in ["read-tree", tree], ["checkout-index", f"--prefix={copy.as_posix()}/", *chosen]:
        plain = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", *command]
        if _git(*plain, folder=root, given=names, **variables) is None:
            raise ModelvizError(f"git can't check out {path or 'the files'} of that revision")


@contextmanager
def _importing_from(copy: Path, root: str) -> Iterator[None]:
    """A package that is installed from the repository, as by `pip install -e`, is taken from the copy too."""
    before = list(sys.path)
    for index, entry in enumerate(before):
        folder = Path(entry).resolve()
        is_own = os.path.isabs(entry) and folder.is_relative_to(root) and not (folder / "modelviz").exists()
        if is_own and (copied := copy / folder.relative_to(root)).is_dir():
            sys.path[index] = str(copied)
    try:
        yield
    finally:
        sys.path[:] = before
