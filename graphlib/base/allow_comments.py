"""`# modelviz: allow[code, code]` in Python source accepts a warning."""

from __future__ import annotations

import linecache

from modelviz.graphlib.base.diagnostics import Diagnostic, Location
from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.base.statements import statements_at

_COMMENT = lazy_pattern(r"#\s*modelviz:\s*allow\s*\[([^\]]*)\]")


def is_allowed(diagnostic: Diagnostic) -> bool:
    """Whether the comment stands on its line, or on one of its related lines. An error can't be accepted."""
    if diagnostic.severity == "error":
        return False
    places = [diagnostic.location, diagnostic.origin_location, *[each.location for each in diagnostic.places]]
    in_code = [at for at in places if at and not at.file.endswith(DOCUMENTS)]
    return any(diagnostic.code in _codes_at(at) for at in in_code)


def _codes_at(at: Location) -> list[str]:
    """A formatter may move the comment to another line of the same statement."""
    if not at.line or "modelviz:" not in "".join(linecache.getlines(at.file)):
        return []
    lines = [at.line]
    for statement in statements_at(at.file, at.line)[-1:]:
        if not hasattr(statement, "body"):
            lines += range(statement.lineno, (statement.end_lineno or 0) + 1)
    comments = (_COMMENT.search(linecache.getline(at.file, line)) for line in lines)
    return [code.strip() for comment in comments if comment for code in comment[1].split(",")]
