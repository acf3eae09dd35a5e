"""What the docstring of a class, or the name of its file, tells of the right way to write its name."""

from __future__ import annotations

import re

from modelviz.graphlib.ir.model import Group
from modelviz.render.picture.fold.words.classes import class_title, without_model
from modelviz.render.picture.fold.words.names import capitalised

_OPENING = 200
"""How many characters of a docstring are taken to be about the class itself."""

_BARE = ("Block", "Layer", "Module", "Stage", "Unit")
_MOST_WORDS, _LONGEST_ENDING = 4, 5


def documented_title(group: Group, model: str) -> str:
    """It is empty unless they improve on the words of the class."""
    opening = " ".join(group.docstring[: 2 * _OPENING].split())[:_OPENING]
    own = without_model(group.kind, model)[1]
    return _spelt_out(own, opening) or _with_a_proper_name(own, opening, group.defined_in.rpartition(".")[2])


def _spelt_out(words: list[str], text: str) -> str:
    """
    >>> _spelt_out(["GRB"], "Gated Routing Block, which mixes"), _spelt_out(["Stage"], "A Dense Mixing Group (DMG).")
    ('Gated routing block', 'Dense mixing group')
    >>> _spelt_out(["GRB"], "Mixes channels."), _spelt_out(["Mixer"], "Holds a Multi Layer Perceptron (MLP).")
    ('', '')
    """
    if len(words) == 1 and words[0] in _BARE:
        acronyms = re.findall(r"\(([A-Z]{3,4})\)", text)[:1]
    else:
        acronyms = [
            word for word in words[:1] if re.fullmatch("[A-Z]{3,4}", word) and set(words[1:]) <= {*_BARE}
        ]
    for acronym in acronyms:
        if found := re.search(r"\b" + "[ -]".join(f"{letter}[a-z]+" for letter in acronym), text):
            is_whole = len(words) > 1 or words[0] not in _BARE or found[0].endswith((*_BARE, "Group"))
            return found[0].capitalize() * is_whole
    return ""


def _with_a_proper_name(words: list[str], text: str, file: str) -> str:
    """Its first two words are one name if the file or the text has them so.

    >>> _with_a_proper_name(["Res", "Fold", "Block"], "", "resfold")
    'ResFold block'
    >>> _with_a_proper_name(["Tiny", "Vit", "Block"], "A TinyViT block.", "")
    'TinyViT block'
    >>> _with_a_proper_name(["Patch", "Embed", "Block"], "See PatchEmbedBlock.", "patch_embed")
    ''
    """
    if not 2 < len(words) <= _MOST_WORDS or len(words[1]) > _LONGEST_ENDING:
        return ""
    name = "".join(words[:2])
    found = re.search(rf"(?<![\w`]){re.escape(name)}(?![\w`])", text, re.IGNORECASE)
    if not (found or name.lower() == file):
        return ""
    rest = class_title("".join(words[2:]))
    return f"{capitalised(found[0]) if found else name} {rest if rest[1:2].isupper() else rest.lower()}"
