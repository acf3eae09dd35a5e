"""Finds the edits that remove a fault. Each is proved: the model is loaded from the edited text, and checked again."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from modelviz.graphlib.base.code_owners import is_users
from modelviz.graphlib.base.diagnostics import Diagnostic
from modelviz.graphlib.base.edits import Correction, Edit, Text, Texts, content_of
from modelviz.graphlib.base.errors import Malformed, ModelvizError
from modelviz.graphlib.base.source_text import DOCUMENTS
from modelviz.graphlib.base.wording import Suggestion, is_slip, quote
from modelviz.graphlib.frontends.native.file.edits import edits_for
from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree
from modelviz.graphlib.ir.fix import Fix, Redeclare
from modelviz.graphlib.ir.op import signature_of
from modelviz.graphlib.ir.report import Report

Recheck = Callable[[Texts], Report]
"""Checks the model again, with these contents in place of its files'."""

_NODES_CHECKED, _MOST_PROOFS, _MOST_RUNS = 50_000, 100, 6
"""What the proofs for one report may take. A run is of the user's Python."""
_NAMES_OF_KEYS = ("unknown-option", "unknown-key")
_INDEX_SLOTS = {("embedding", 0), ("one_hot", 0), ("cross_entropy", 1), ("nll_loss", 1)}


class _Proof(NamedTuple):
    correction: Correction
    texts: Texts
    report: Report


def with_corrections(report: Report, recheck: Recheck, texts: Texts | None = None) -> Report:
    """`report`, with the `fixes` of each diagnostic. `texts` are those that it was made from."""
    prover = Prover(report, recheck, texts or {})
    return report._replace(
        diagnostics=[each._replace(fixes=prover.corrections(each)) for each in report.diagnostics]
    )


def safely_corrected(report: Report, recheck: Recheck, texts: Texts) -> tuple[Texts, list[Correction]]:
    """The texts after every safe correction, each proved on the result of those before it."""
    applied: list[Correction] = []
    while proof := Prover(report, recheck, texts).first_safe():
        applied.append(proof.correction)
        _, texts, report = proof
    return texts, applied


class Prover:
    def __init__(self, report: Report, recheck: Recheck, texts: Texts) -> None:
        self._report, self._recheck, self._texts = report, recheck, texts
        self._is_a_file = (report.model.path or "").lower().endswith(DOCUMENTS)
        most = _MOST_PROOFS if self._is_a_file else _MOST_RUNS
        self._proofs_left = min(_NODES_CHECKED // (len(report.nodes) + 1) + 1, most)

    def corrections(self, fault: Diagnostic) -> tuple[Correction, ...]:
        return tuple(proof.correction for proof in self._proofs(fault))

    def first_safe(self) -> _Proof | None:
        proofs = (
            proof for fault in self._report.diagnostics for proof in self._proofs(fault, only_safe=True)
        )
        return next((proof for proof in proofs if proof.correction.safe), None)

    def _proofs(self, fault: Diagnostic, only_safe: bool = False) -> list[_Proof]:
        proposals: list[Correction] = []
        with suppress(OSError, ValueError, Malformed):  # a file that can't be read, or written as it was
            proposals = list(self._proposals(fault)) if self._proofs_left else []
        if len(proposals) > self._proofs_left or (only_safe and not any(each.safe for each in proposals)):
            return []
        self._proofs_left -= len(proposals)
        proofs = [proof for each in proposals if (proof := self._proved(fault, each))]
        if len(proofs) > 1:
            return [each._replace(correction=each.correction._replace(safe=False)) for each in proofs]
        return proofs

    def _proposals(self, fault: Diagnostic) -> Iterator[Correction]:
        """`safe` says here only that a change keeps the meaning."""
        if fix := self._report.fixes.get((fault.node, fault.code)):
            if edits := fix.edits or self._in_the_model_file(fix):
                message = (fault.help or "").partition("; it now comes from")[0]
                yield Correction(message, not fix.edits and self._only_retypes_indices(fault, fix), edits)
        elif isinstance(fault.help, Suggestion) and (at := fault.location) and at.line and is_users(at.file):
            word, text = fault.help.word, self._text(at.file)
            start = text.offset(at.line, at.column or 1)
            end = text.offset(at.line, at.end_column) if at.end_column else len(text.text)
            found = re.compile(rf"(?<![\w-]){re.escape(word)}(?!\w)").finditer(text.text, start, end)
            slips = [match for match in fault.help.matches if is_slip(word.lower(), match.lower())]
            for place in islice(found, 1):
                for match in slips or fault.help.matches:
                    is_plain = fault.code in _NAMES_OF_KEYS or (set(word) == set(match) and len(match) > 3)
                    yield Correction(
                        f"change {quote(word)} to {quote(match)}",
                        self._is_a_file and is_plain and match in slips,
                        (text.edit(*place.span(), match),),
                    )

    def _in_the_model_file(self, fix: Fix) -> tuple[Edit, ...]:
        model = self._report.model
        if not (self._is_a_file and model.dialect.is_native and model.path):
            return ()
        node = next(node for node in model.nodes if node.id == fix.change.node)
        root = read_tree(content_of(model.path, self._texts), model.path).root
        return tuple(sorted(edits_for(fix.change, node, root, self._text(model.path))))

    def _only_retypes_indices(self, fault: Diagnostic, fix: Fix) -> bool:
        """Whether it gives another dtype to an input that serves as indices and as nothing else."""
        if fault.code != "index-dtype" or not isinstance(fix.change, Redeclare):
            return False
        carriers = {fix.change.node}
        for id, entry in self._report.nodes.items():
            op = entry.node.op
            for slot in (edge.slot for edge in entry.edges if edge.source in carriers):
                roles = signature_of(type(op)).names
                if (op.kind, slot) in _INDEX_SLOTS or "indices" in roles[slot : slot + 1]:
                    continue
                if op.family not in ("shape", "index") or op.kind == "bitcast" or len(entry.edges) > 1:
                    return False
                carriers.add(id)
        return True

    def _proved(self, fault: Diagnostic, correction: Correction) -> _Proof | None:
        """An error hides the warnings about training, so a change that keeps the meaning may bring those to light."""
        file = correction.edits[0].file
        try:
            texts = {**self._texts, os.path.realpath(file): self._text(file).after(correction.edits)}
            after = self._recheck(texts)
        except (OSError, ValueError, ModelvizError):
            return None
        severities = ("error",) if correction.safe and fault.severity == "error" else ("error", "warning")
        others = [each for each in self._report.diagnostics if each is not fault]
        allowed = Counter(_identity(each, correction.edits) for each in others)
        left = Counter(_identity(each, ()) for each in after.diagnostics if each.severity in severities)
        return _Proof(correction, texts, after) if left <= allowed else None

    def _text(self, file: str) -> Text:
        return Text(file, content_of(file, self._texts))


def _identity(fault: Diagnostic, edits: Sequence[Edit]) -> Hashable:
    """What stays of a fault once `edits` are made. Its node's id may not: unnamed layers are numbered."""
    line = fault.line or 0
    before = (
        e for e in edits if e.file == fault.file and (e.end_line, e.end_column) <= (line, fault.column or 1)
    )
    moved = sum(len(re.findall(r"\r\n?|\n", edit.text)) - (edit.end_line - edit.line) for edit in before)
    return fault.code, fault.file, line + moved
