"""Makes an exception in our own code seen, as the diagnostic `internal`."""

from __future__ import annotations

from contextlib import AbstractContextManager

from modelviz.graphlib.frontends.torch.faults.torch_errors import with_its_type
from modelviz.graphlib.frontends.torch.trace.data import Call, Finding

WE_FAILED = "modelviz failed on it"


def our_bug(error: BaseException) -> Finding:
    message = f"modelviz failed here with {with_its_type(error)}"
    help = "this is a bug in modelviz; please report it with the model"
    return Finding("internal", message, help, severity="note")


class reporting_bugs(AbstractContextManager[None]):
    """For work on one node that the rest of the check can do without, such as its lowering."""

    def __init__(self, node: Call) -> None:
        self._node = node

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or isinstance(error, MemoryError):
            return False
        self._node.unchecked = WE_FAILED
        if all(found.code != "internal" for found in self._node.findings):
            self._node.findings.append(our_bug(error))
        return True
