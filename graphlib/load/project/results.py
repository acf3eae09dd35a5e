"""What the check of a project's class gives. It is plain data, for the command and for the cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.project.index import ModuleClass


class Checked(NamedTuple):
    subject: ModuleClass
    report: Report | None = None
    reason: str | None = None
    """Why there is no report."""
    reached: Sequence[tuple[str, str]] = ()
    """The file and the name of each class whose `forward` was checked with it."""
    settings: Mapping[str, str] = {}
    """What `--set` would have to give to check it again."""
    inputs: Mapping[str, str] = {}
    taken: Sequence[tuple[str, str]] = ()
    """The names that it took from `--input` and `--set`, each after "inputs" or "vars"."""
    is_a_module: bool = True
    """False if it turned out to be some other kind of class."""
    is_our_bug: bool = False
    files: Sequence[str] = ()
    """The project's files that had been loaded when it was done."""
    is_made_up: bool = False
    """No call and no config of the project's gave its arguments."""
    can_be_named: bool = True
    """False if its call needs a name that its file lacks, such as a variable of the script that builds it."""
