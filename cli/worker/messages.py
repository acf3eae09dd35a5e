"""What goes between a command and its worker. A job is a pickle, and a reply is plain data."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from modelviz.graphlib.base.errors import ModelvizError, NoSuchName
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.guard.room import Room
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.target import load
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import REST

_LENGTH_BYTES = 8


def check(target: str, request: Request) -> Report:
    from modelviz.graphlib.infer import infer  # only the worker needs the engine

    return infer(load(target, request))


class Job(NamedTuple):
    """What to do with one model, and the surroundings to do it in."""

    work: Callable[[str, Request], object]
    target: str
    request: Request
    room: Room
    folder: str
    environment: Mapping[str, str]
    import_path: Sequence[str]
    earlier_modules: Collection[str] | None = ()
    """What the jobs before it had to import. None asks for all of PyTorch to be loaded before the clock starts."""
    with_torch: bool = False
    """It is known to need PyTorch."""


class Prepare(NamedTuple):
    """Asks the worker to get ready for a job like this one."""

    job: Job


class Stop(NamedTuple):
    """Asks the worker to end the job that is running."""


class Ended(NamedTuple):
    """A job's process has ended. The next message is its `Answer`, or is empty if it gave none."""

    status: int
    memory: int = 0
    """The limit in bytes, if it was ended for passing that."""


class Refusal(NamedTuple):
    """A `ModelvizError`."""

    message: str
    missing: tuple[Literal["inputs", "vars", "causal"], str] | None = None

    def error(self) -> ModelvizError:
        return NoSuchName(self.message, *self.missing) if self.missing else ModelvizError(self.message)


class Answer(NamedTuple):
    value: Any
    """What the job's `work` gave, or a `Refusal`."""
    files: Collection[str] = ()
    """The user's modules that it imported."""
    modules: Collection[str] = ()
    """The names of the other modules that it imported."""


def pickled(message: Job | Prepare | Stop) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(message)
    return buffer.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """These two are told by their identity, so they go by their names."""
        return "UNKNOWN" if item is UNKNOWN else "REST" if item is REST else NotImplemented


def send(descriptor: int, *messages: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as channel:
        channel.write(b"".join(len(data).to_bytes(_LENGTH_BYTES) + data for data in messages))


def receive(descriptor: int) -> bytes:
    """The next message. Raises `EOFError` if the other side has gone."""
    return _read(descriptor, int.from_bytes(_read(descriptor, _LENGTH_BYTES)))


def _read(descriptor: int, length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not (more := os.read(descriptor, min(length - len(data), 2**20))):
            raise EOFError
        data += more
    return bytes(data)
