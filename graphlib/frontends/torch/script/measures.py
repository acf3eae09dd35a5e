"""The few numbers that the log keeps of a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import torch

_SAMPLE = 4096


@contextmanager
def aside() -> Iterator[None]:
    """Our own arithmetic goes unwatched. A tensor that can't be measured, as under `vmap`, is no fault."""
    with torch._C.DisableTorchFunction(), torch.no_grad(), suppress(RuntimeError, TypeError, ValueError):
        yield


def sample(x: torch.Tensor, size: int = _SAMPLE) -> torch.Tensor:
    flat = x.detach().reshape(-1)
    return flat[:: len(flat) // size | 1]


def fingerprint(tensors: Iterable[torch.Tensor], size: int = _SAMPLE) -> int:
    return hash(tuple(tuple(sample(x, size).tolist()) for x in tensors))


def dense(gradient: torch.Tensor) -> torch.Tensor:
    return gradient.coalesce().values() if gradient.is_sparse else gradient


def norm_of(weights: Iterable[torch.Tensor]) -> float | None:
    """Of their gradients."""
    gradients = (dense(weight.grad) for weight in weights if weight.grad is not None)
    norms = [
        float(torch.linalg.vector_norm(each if each.element_size() > 2 else each.float()))
        for each in gradients
    ]
    return sum(each * each for each in norms) ** 0.5 if norms else None


def not_finite(x: torch.Tensor) -> int:
    return 0 if x.sum().isfinite() else int(x.numel() - x.isfinite().sum())


def labels_of(x: object) -> tuple[int, ...]:
    is_labels = isinstance(x, torch.Tensor) and x.dim() and x.numel() == len(x) <= _SAMPLE
    if not (is_labels and isinstance(x, torch.Tensor) and (x == x.long()).all()):
        return ()
    return tuple(x.long().reshape(-1).tolist())


def shift_of(tokens: torch.Tensor, labels: torch.Tensor, ignored: int) -> int | None:
    """The one distance, of 0, 1 and 2, at which the labels repeat the tokens. Time may be either axis."""
    if labels.numel() % len(tokens) == 0 and (
        found := _shifts(tokens, labels.reshape(len(tokens), -1), ignored)
    ):
        return found[0] if len(found) == 1 else None
    if labels.numel() % tokens.shape[1] == 0:
        found = _shifts(tokens.T, labels.reshape(-1, tokens.shape[1]).T, ignored)
        return found[0] if len(found) == 1 else None
    return None


def _shifts(tokens: torch.Tensor, labels: torch.Tensor, ignored: int) -> list[int]:
    found = []
    length, width = tokens.shape[1], labels.shape[1]
    for shift in range(width != length, 3) if length - 1 <= width <= length and length > 3 else ():
        ahead = tokens[:, shift:][:, :width]
        own = labels[:, : ahead.shape[1]]
        counts = own != ignored
        if counts.sum() >= 12 and (own == ahead)[counts].all():
            found.append(shift)
    return found


def padding_of(tokens: torch.Tensor, labels: torch.Tensor, ignored: int) -> tuple[int, float] | None:
    """A label that fills the rows to their end from varying places on, and stands nowhere else."""
    if labels.numel() % len(tokens):
        return None
    rows = labels.reshape(len(tokens), -1)
    label = int(rows[:, -1].mode().values)
    is_it = (rows == label).int()
    lengths = is_it.sum(1)
    only_ends = bool((is_it.diff(dim=1) >= 0).all()) and int(lengths.max()) < rows.shape[1]
    if label == ignored or not only_ends or (lengths > 2).sum() < 2 or lengths.min() == lengths.max():
        return None
    return label, float(is_it.float().mean())
