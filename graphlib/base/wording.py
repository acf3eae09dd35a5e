"""Small helpers for the words of messages."""

from __future__ import annotations

from collections.abc import Iterable


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = str(value)
    return f"'{text if len(text) <= 60 else text[:57] + '...'}'"


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells."""
    import difflib
    from unicodedata import normalize

    by_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(normalize("NFKC", word[:100]).lower(), by_case, n=1, cutoff=0.66)
    return by_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    match = closest(word, choices)
    return match and f"did you mean {quote(match)}?"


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
