"""`check --add-allow`: accepts each present warning in Python code, with a comment on its line."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.edits import Text, content_of
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.statements import statements_at
from modelviz.graphlib.ir.report import Report
from modelviz.render.files import write_whole

_COMMENT = re.compile(r"#\s*modelviz:\s*allow\s*\[")


def add_allow_comments(reports: Iterable[Report]) -> set[Diagnostic]:
    """Gives the warnings that are now accepted."""
    by_file: dict[str, list[tuple[Location, Diagnostic]]] = {}
    for found in (each for report in reports for each in report.diagnostics if each.severity == "warning"):
        places = (found.location, *(each.location for each in found.related))
        if at := next(
            (at for at in places if at and at.line and at.file.endswith(".py") and is_users(at.file)), None
        ):
            by_file.setdefault(at.file, []).append((at, found))
    return {found for file, warnings in by_file.items() for found in _accepted_in(file, warnings)}


def _accepted_in(file: str, warnings: Sequence[tuple[Location, Diagnostic]]) -> Iterator[Diagnostic]:
    old = data = content_of(file, {})
    meaning = ast.dump(ast.parse(old))
    for at, found in warnings:
        last = [each.end_lineno for each in statements_at(file, at.line)[-1:] if not hasattr(each, "body")]
        for line in filter(
            None, (at.line, *last)
        ):  # a comment can't follow a backslash, or stand in a string
            try:
                new = _with_the_comment(Text(file, data), line, found.code)
                if ast.dump(ast.parse(new)) == meaning:
                    data = new
                    yield found
                    break
            except SyntaxError:
                continue
            except ValueError as error:
                raise ModelvizError(f"can't add a comment to {file}: {error}") from None
    if data != old:
        write_whole(file, data, was=old)


def _with_the_comment(text: Text, line: int, code: str) -> bytes:
    end = text.end_of_line(start := text.offset(line, 1))
    if not (match := _COMMENT.search(text.text, start, end)):
        return text.after([text.edit(end, end, f"  # modelviz: allow[{code}]")])
    has_it = code in re.split(r"[\s,\]]+", text.text[match.end() : end])
    return text.after([] if has_it else [text.edit(match.end(), match.end(), f"{code}, ")])
