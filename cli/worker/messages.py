"""What goes between a command and its worker: plain data, which needs neither PyTorch nor the user's code to read."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from modelviz.graphlib.base.wording import Suggestion
from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.described import Described, described
from modelviz.graphlib.ir.model import Node
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.report import Report
from modelviz.graphlib.load.target import load
from modelviz.graphlib.ops.unchecked import Unknown
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.policies.policy import Policy
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import REST

_LENGTH_BYTES = 8


def check(target: str, request: Request) -> Report:
    return infer(load(target, request))


class Job(NamedTuple):
    """What to do with one model, and the surroundings to do it in."""

    work: Callable[[str, Request], object]
    target: str
    request: Request
    folder: str
    environment: Mapping[str, str]
    import_path: Sequence[str]
    earlier_modules: Collection[str] | None = ()
    """What the jobs before it had to import. None asks for all of PyTorch to be loaded before the clock starts."""


class Prepare(NamedTuple):
    """Asks the worker to get ready for a job like this one."""

    job: Job


class Started(NamedTuple):
    """The user's code is about to run, and with it the clock of `--timeout`."""


class Stop(NamedTuple):
    """Asks the worker to end the job that is running."""


class Ended(NamedTuple):
    """A job's process has ended. `answer` is a packed `Report` or exception, or empty if it gave none."""

    status: int
    answer: bytes
    files: Collection[str] = ()
    """The user's modules that it imported."""
    modules: Collection[str] = ()
    """The names of the other modules that it imported."""


def send(descriptor: int, message: object) -> None:
    data = pack(message)
    with open(descriptor, "wb", closefd=False) as channel:
        channel.write(len(data).to_bytes(_LENGTH_BYTES) + data)


def receive(descriptor: int) -> Any:
    """The next message. Raises `EOFError` if the other side has gone."""
    return pickle.loads(_read(descriptor, int.from_bytes(_read(descriptor, _LENGTH_BYTES))))


def pack(message: object) -> bytes:
    buffer = io.BytesIO()
    _PlainPickler(buffer, pickle.HIGHEST_PROTOCOL).dump(message)
    return buffer.getvalue()


def _read(descriptor: int, length: int) -> bytes:
    data = bytearray()
    while len(data) < length:
        if not (more := os.read(descriptor, min(length - len(data), 2**20))):
            raise EOFError
        data += more
    return bytes(data)


def _policy(key: str) -> Policy:
    return POLICIES[key]


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        kind = type(item)
        if item is UNKNOWN or item is REST:  # these are told by their identity
            return "UNKNOWN" if item is UNKNOWN else "REST"
        if kind is Policy:  # a front end's own changes to one matter only while it infers
            return _policy, (item.name,)
        if kind is Node and (item.locate or item.source_of):  # functions that only inference calls
            return Node, tuple(item._replace(locate=None, source_of=None))
        if isinstance(item, Op) and not (kind in (Source, Unknown) or OPS.get(item.kind) is kind):
            return Described.made_of, (vars(described(item)),)
        if isinstance(item, int | str) and kind is not Suggestion:  # of a subclass, such as an enum
            return (int, (int(item),)) if isinstance(item, int) else (str, (str.__str__(item)[:],))
        return NotImplemented
