"""Counts, bytes and multiply-adds, as the summary writes them."""

from __future__ import annotations

import re
from decimal import Decimal

from modelviz.graphlib.analysis.training.axes.batch import is_named_time
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size, is_unknown

_LONGEST_FORMULA = 60


def count(size: Size) -> str:
    if isinstance(size, int):
        return f"{size:,}"
    return "unknown" if is_unknown(size) else re.sub(r"\b\d{4,}\b", lambda n: f"{int(n[0]):,}", size.text)


def memory(size: Size) -> str:
    if not isinstance(size, int):
        return count(size) + " bytes" * (not is_unknown(size))
    units = ("bytes", "KiB", "MiB", "GiB", "TiB")
    power = min(max(size.bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{size} bytes" if power == 0 else f"{Decimal(size) / 1024**power:,.1f} {units[power]}"


def rounded(size: Size) -> str:
    """
    >>> rounded(9_216), rounded(19_123_456_789), rounded(999_600_000), rounded(4_000_000)
    ('9,216', '19.1 G', '1.00 G', '4.00 M')
    """
    if not isinstance(size, int) or size < 10_000:
        text = count(size)
        return text if len(text) <= _LONGEST_FORMULA else text[: _LONGEST_FORMULA - 3] + "..."
    near = Decimal(f"{Decimal(size):.2e}")
    power = min(near.adjusted() // 3, 6)
    return f"{near.scaleb(-3 * power):,f} {' kMGTPE'[power]}"


class Work:
    """Multiply-adds for one sample, where the first input has a batch."""

    def __init__(self, report: Report) -> None:
        first = next(
            (each.result.outputs[0] for each in report.nodes.values() if each.node.op.kind == "input"), None
        )
        batch = first.dims[0] if first and (first.rank or 0) > 1 else None
        has_one = batch and not is_named_time(batch) and not report.model.takes_one_sample
        size = batch.size if batch and has_one else 0
        self._batch = size if sizes.name_of(size) or isinstance(size, int) else 0
        self.unit = " a sample" * (self._batch != 0)

    def of_one(self, whole: Size) -> Size:
        if name := sizes.name_of(self._batch):
            return sizes.substitute(whole, {name: 1})
        return whole // self._batch if self._batch else whole

    def total(self, whole: Size) -> str:
        """With the exact figure, for the whole batch."""
        one = self.of_one(whole)
        if is_unknown(whole) or whole == 0:
            return count(whole)
        short = rounded(one) if isinstance(one, int) else count(one)
        is_all_said = short == count(one) and not (isinstance(self._batch, int) and self._batch > 1)
        return short + self.unit + f" ({count(whole)} in all)" * (not is_all_said)
