"""The two ways in: a worker's job of several classes, and one model by the name of its file."""

from __future__ import annotations

import ast
import os
from collections.abc import Sequence
from contextlib import suppress

from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.notebooks import is_notebook
from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.frontends import jax
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.guard.patches import Patches
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.front_ends import load_object
from modelviz.graphlib.load.member import Member
from modelviz.graphlib.load.project.files import files_in, root_of
from modelviz.graphlib.load.project.index import Index, ModuleClass, Sources, classes_in
from modelviz.graphlib.load.project.reads import Read, note_reads
from modelviz.graphlib.load.project.results import Checked
from modelviz.graphlib.load.project.slices import bound_by, free_in, is_main_guard


def check_classes(
    root: str,
    paths: Sequence[str],
    classes: Sequence[ModuleClass],
    seconds: float,
    target: str,
    request: Request,
) -> tuple[list[Checked], list[Read]]:
    """Only for a worker. What the project's code prints is dropped, and a class that an earlier one reached is too."""
    from modelviz.graphlib.load.project.checking import check_class
    from modelviz.graphlib.load.project.session import Session

    for stream in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    sources = Sources(root, paths)
    sources.mentioning("")  # reading them all now keeps them out of what is noted
    sources.words.clear()
    session, reads = Session(sources, classes), set[Read]()
    results: list[Checked] = []
    with session.opened(), Patches(lambda: True) as patches:
        note_reads(patches, reads)
        for each in classes:
            if not any(each[:2] in done.reached for done in results):
                checked = check_class(session, each, request, seconds)
                results.append(checked._replace(files=list(session.importer.paths.values())))
    reads.update(Read("file", os.path.abspath(path)) for path in session.importer.paths.values())
    return results, [*reads, *(Read("word", word) for word in sources.words)]


def classes_of(path: str) -> tuple[Index, list[ModuleClass]]:
    """Those of one file, whose bases may be in its project's others."""
    root = root_of(path)
    own = os.path.normpath(path)
    others = (
        each for each in files_in(root, lambda path: False) if os.path.abspath(each) != os.path.abspath(own)
    )
    index = Index(Sources(root, [own, *others]))
    return index, [each for each in index.classes if each.path == own]


def names_no_model(path: str) -> bool:
    """Whether a Python file has module classes, and no variable `model` to check in their place."""
    tree = Sources(os.curdir, [path]).tree(path)
    bound = {name for each in tree.body if not is_main_guard(each) for name in bound_by(each)}
    return (
        bool(classes_in(tree)) and (is_notebook(path) or "model" not in bound) and bool(classes_of(path)[1])
    )


def needs_main_block(path: str, name: str) -> bool:
    """Whether that class, or one that it names, reads a name that only `if __name__ == "__main__"` sets."""
    tree = Sources(os.curdir, [path]).tree(path)
    only_there = {bound for each in tree.body if is_main_guard(each) for bound in bound_by(each)}
    only_there -= {bound for each in tree.body if not is_main_guard(each) for bound in bound_by(each)}
    classes, waiting = dict(classes_in(tree)), {name}
    while waiting and only_there:
        cls = classes.pop(waiting.pop(), None)
        for method in cls.body if cls else ():
            if isinstance(method, ast.FunctionDef) and method.name in ("__init__", "forward"):
                waiting |= free_in(method)
        if waiting & only_there:
            return True
    return False


def load_found(path: str, name: str | None, request: Request, must_be_the_projects: bool = False) -> Model:
    """The class of that name, or else the file's outermost, built and called as its project does.

    With `must_be_the_projects`, it is refused if the project doesn't say how to build it.
    """
    from modelviz.graphlib.load.project.checking import check_class
    from modelviz.graphlib.load.project.session import Session

    index, classes = classes_of(path)
    chosen = [each for each in classes if each.name == name] if name else index.outermost(classes)
    if len(chosen) != 1:
        names = [each.name for each in chosen or classes]
        example = f"; name one, as in {path}:{names[-1]}" if names else ""
        has = (
            f"several models, {listed(names, most=8)}"
            if chosen
            else f"no PyTorch module {name or ''}".strip()
        )
        raise ModelvizError(f"{path} has {has}{example}")
    session = Session(index.sources, chosen)
    with session.opened():
        checked = check_class(session, chosen[0], request, seconds=0)
    if must_be_the_projects and checked.is_made_up:
        raise ModelvizError(f"{path}:{name} is not built anywhere in its project")
    if checked.report is None:
        if request.is_unlisted:
            return Model(chosen[0].name, path=path, parsed=False)
        raise ModelvizError(
            f"{path}:{chosen[0].name} can't be checked: {checked.reason or 'it is no PyTorch module'}"
        )
    model, used = checked.report.model, checked.report.variant
    words = f"{model.target} was checked" + f" with {used}" * bool(used)
    note = Diagnostic("note", "guessed-input", words, help="to choose others, give --set and --input")
    kept = [each for each in model.diagnostics if each.code != note.code]
    return model._replace(diagnostics=kept if request.is_unlisted or request.inputs else [note, *kept])


def load_lazily(path: str, member: Member, request: Request) -> Model | None:
    """A named model, from only the statements that it needs. None if that fails too."""
    from modelviz.graphlib.load.project.session import Session

    index, classes = classes_of(path)
    if member.first_name not in (each.name for each in classes):
        return None
    session = Session(index.sources, [each for each in classes if each.name == member.first_name])
    with session.opened():
        model = None
        with session.building(), suppress(Exception):  # it is the user's code
            module = session.importer.module(classes[0].path)
            if jax.library_of(cls := getattr(module, member.first_name)):
                session.load_what_jax_needs(cls)
            model = member.model_in(module)
            session.load_what_forward_needs(getattr(model, "__self__", model))
        if model is None:
            return None
        return load_object(model, request._replace(vars=member.settings))._replace(path=path)
