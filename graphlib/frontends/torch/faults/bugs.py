"""Makes an exception in our own code seen, as the diagnostic `internal`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from modelviz.graphlib.frontends.torch.faults.torch_errors import gist
from modelviz.graphlib.frontends.torch.trace.data import Call, Finding

WE_FAILED = "modelviz failed on it"


def our_bug(error: BaseException) -> Finding:
    message = f"modelviz failed here with {type(error).__name__}: {gist(error)}"
    help = "this is a bug in modelviz; please report it with the model"
    return Finding("internal", message, help, severity="note")


@contextmanager
def reporting_bugs(node: Call) -> Iterator[None]:
    """For work on one node that the rest of the check can do without, such as its lowering."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        node.unchecked = WE_FAILED
        if all(found.code != "internal" for found in node.findings):
            node.findings.append(our_bug(error))
