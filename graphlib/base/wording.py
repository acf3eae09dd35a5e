"""Small helpers for the words of messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = str(value)
    return f"'{text if len(text) <= 60 else text[:57] + '...'}'"


class Suggestion(str):
    """Help that proposes other words for one of the user's. It keeps them, so that an edit can be made of it."""

    word: str
    matches: Sequence[str]


def suggesting(help: str, word: str, matches: Sequence[str]) -> str:
    suggestion = Suggestion(help)
    suggestion.word, suggestion.matches = str(word), matches
    return suggestion


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    return next(iter(_close(word, choices)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    matches = _close(word, choices)
    return suggesting(f"did you mean {quote(matches[0])}?", word, matches) if matches else None


def is_slip(typed: str, meant: str) -> bool:
    """Whether `typed` is `meant` with one slip of the finger.

    Anything looser would offer another name: a new first letter or another digit is how variants are named.

    >>> [is_slip(typed, "relu") for typed in ("rleu", "reluu", "rel", "crelu", "relu1", "rope")]
    [True, True, True, False, False, False]
    """
    same = len(shared_start([typed, meant]))
    a, b = typed[same:], meant[same:]
    if a[:2] == b[1::-1] and a[2:] == b[2:]:
        return True
    if not same or len(meant) < 4 or re.findall(r"\d", typed) != re.findall(r"\d", meant):
        return False
    return a[1:] == b or a == b[1:] or (a[1:] == b[1:] and len(meant) > 4)


def _close(word: str, choices: Iterable[str]) -> list[str]:
    import difflib
    from unicodedata import normalize

    by_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(normalize("NFKC", word[:100]).lower(), by_case, n=3, cutoff=0.66)
    return [by_case[match] for match in matches]


def listed(items: Iterable[object], last: str = "and", most: int = 6) -> str:
    """
    >>> listed("abc"), listed(range(9), most=2)
    ('a, b and c', '0, 1 and 7 more')
    """
    words = [str(item) for item in items]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shared_start(texts: Iterable[str]) -> str:
    """The letters that every text starts with.

    >>> shared_start(["stage1", "stage2", "stack"])
    'sta'
    """
    return "".join(letters[0] for letters in takewhile(lambda each: len(set(each)) == 1, zip(*texts)))
