"""Turns the name of a class into words, less those of its model."""

from __future__ import annotations

import re
from itertools import takewhile
from operator import eq

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.render.picture.fold.words.names import capitalised, cased
from modelviz.render.picture.fold.words.vocabulary import SPELT_OUT

_IN_A_CLASS = {
    **SPELT_OUT,
    "rel": "relative",
    "res": "residual",
    "sep": "separable",
    "ada": "adaptive",
    "act": "activation",
    "bottleneck": "bottleneck",
    "resnet": "ResNet",
    "relu": "ReLU",
}
_CLASS_WORDS = lazy_pattern(
    r"(?<=[A-Za-z][a-z]{2})(?=[A-Z])|(?<=Up|To|Of)(?=[A-Z])|(?=(?:To|With)[A-Z])(?<=.)|(?<=[a-z]In)(?=[A-Z][a-z])|(?<=NeXt|With)(?=[A-Z])"
    r"|(?<=[A-Z]{2})(?=(?:Block|Layer|Module)(?![a-z]))"
    r"|(?:(?<=[A-Z]{3})|(?<=[a-z][A-Z])|(?<=\d)(?![A-Z][a-z]+\d[A-Z]))(?<!FiL)(?=[A-Z][a-z]{2})"
    r"|(?<=[A-Z]{2})(?=[A-Z][a-z]{4}|(?:Up|Down)[A-Z])"
)
"""Where a class's name is cut. `MbConv` stays whole, since its parts are no words."""

_LAYER_WORDS = lazy_pattern(
    "(?i)([bgil]n|[a-z]{0,2}norm|act|(leaky)?relu|\\dx\\d|conv(olution)?|linear|dense|up(sample)?|down(sample)?|pad|basic|layer|block|unit"
    "|module|[123]d|_)+"
)
_OF_A_LIBRARY = lazy_pattern(r"(Model)?For[A-Z].*|(LMHead)?Model$")
_ENDS_A_WORD = lazy_pattern(r"Net|NeXt|Next|Vi[tT]|Lab|Norm|Neck|Former|[Vv]\d+")
_BARE = ("block", "layer", "module", "model", "stack", "head", "output", "cell", "unit")


def abbreviates(name: str, kind: str) -> bool:
    """Whether an attribute is only short for its class.

    >>> abbreviates("cin", "CompressedInteractionNetwork"), abbreviates("factoratt_crpe", "FactorAttnConvRelPosEnc")
    (True, True)
    >>> abbreviates("encoder", "TextEncoder"), abbreviates("context_encoder", "FeatureEncoder")
    (False, False)
    """
    words = [word.lower() for word in _class_words(kind)]
    starts = "".join(
        f"({word[0]}{''.join(f'{re.escape(letter)}?' for letter in word[1:])})?" for word in words
    )
    short = name.replace("_", "").lower()
    pieces = [piece for piece in name.lower().split("_") if SPELT_OUT.get(piece, piece.upper()).isupper()]
    is_whole = all(len(piece) > 3 and any(word.startswith(piece) for word in words) for piece in pieces)
    is_whole = is_whole or short in "".join(words) or short == "mlp"
    if len(name) > 1 and kind.startswith(name.upper()):  # an acronym, which the class has in capitals
        return True
    return not is_whole and len(words) > 1 and bool(re.fullmatch(starts, short))


def lists_layers(kind: str) -> bool:
    """Whether a class is called only after the layers that it holds.

    >>> lists_layers("ConvBNAct"), lists_layers("UpsampleConvLayer"), lists_layers("PatchEmbed")
    (True, True, False)
    """
    return bool(_LAYER_WORDS.fullmatch(kind) and re.search("(?i)conv|linear|dense", kind))


def adaptive_norm(kind: str) -> str | None:
    """
    >>> adaptive_norm("AdaptiveInstanceNorm2d"), adaptive_norm("AdaIN"), adaptive_norm("LayerNorm2d")
    ('Adaptive InstanceNorm', 'Adaptive InstanceNorm', None)
    """
    found = re.match(r"(Ada(?:ptive)?|Conditional)(IN|LN|(?:Instance|Layer|Batch|Group)(?=Norm))", kind)
    if not found:
        return None
    over = {"IN": "Instance", "LN": "Layer"}.get(found[2], found[2])
    return f"{'Adaptive' if found[1] == 'Ada' else found[1]} {over}Norm"


def without_model(kind: str, model: str) -> tuple[str, list[str]]:
    """The start of a class that is the model's name, and the words after that.

    >>> without_model("BigNeoXLayer", "BigNeoXForSpeech"), without_model("ABCViTOutput", "ABCModel")
    (('BigNeoX', ['Layer']), ('ABC', ['ViT', 'Output']))
    """
    family = _OF_A_LIBRARY.sub("", model)
    rest = kind.removeprefix(family)
    if len(family) > 1 and rest != kind and re.match("[A-Z]", rest) and not _ENDS_A_WORD.fullmatch(rest):
        return family, _class_words(rest)
    words, own = _class_words(kind), _class_words(model)
    if len(words) > 3 and len(own) > 2 and words[:2] == own[-2:]:  # the model is one of a larger family
        return "".join(words[:2]), words[2:]
    shared = next((n for n, (a, b) in enumerate(zip(words, [*own, ""])) if a != b), len(words))
    if 0 < shared < min(len(words) - 1, len(own)) and own[shared].startswith(words[shared]):
        shared += 1  # the model's last word has an ending, as `Free` has in `NormFreeNet`
    return "".join(words[:shared]), words[shared:]


def class_title(kind: str, model: str = "") -> str:
    """A class in words, without the model's name if the rest stands alone.

    >>> class_title("BigEncoderLayer", "BigForSpeech"), class_title("BigBlock", "Big"), class_title("_UpBlock2D")
    ('Encoder layer', 'Big block', 'Up block')
    """
    if re.fullmatch("[A-Z]{1,3}(_[A-Z]{1,4})+|[a-z]{1,2}_[b-df-hj-np-tv-xz]{3}", kind):  # initials
        return kind.upper().replace("_", "-")
    if kind.lower() in SPELT_OUT and not SPELT_OUT[kind.lower()].islower():
        return capitalised(SPELT_OUT[kind.lower()])
    kind = re.sub(r"(?<=[a-z]Conv)(\dd)?(BN|Bn|Norm)(Act[a-z]*|ReLU|Relu)?$", "", kind)
    if (initials := re.fullmatch("([A-Z]{2,})Block", kind)) and re.sub("[^A-Z]", "", model).startswith(
        initials[1]
    ):
        return f"{_OF_A_LIBRARY.sub('', model)} block"
    family, words = without_model(kind, model)
    is_general = words in (["Conv"], ["Linear"], ["Transformer", "Block"], ["Transformer", "Layer"])
    if not words or is_general or (len(words) == 1 and (len(words[0]) < 3 or words[0].lower() in _BARE)):
        is_words = all(re.fullmatch(r"[A-Z][a-z]{3,}", word) for word in _class_words(family))
        is_words = is_words and not (words and _OF_A_LIBRARY.search(model))  # whose family is a proper name
        words = _class_words(kind) if is_words else [*re.split("(?<=[a-z])(?=Transformer)", family), *words]
    words = [word for at, word in enumerate(words) if at < 2 or word not in ("Continuous", "Single")]
    is_idle = words[-1:] == ["Model"] or (len(words) > 2 and re.fullmatch("[A-Z][a-z]", words[-1]))
    words = words[:-1] if len(words) > 1 and is_idle else words
    words = words[1:] if len(words) > 2 and words[0] == "Basic" else words
    words[1:] = (re.sub(r"(?<=[a-z]{3})\d$", "", word) for word in words[1:])
    plain = [word.lower() if re.fullmatch("[A-Z][a-z]+", word) else word for word in words]
    spelt = {**_IN_A_CLASS, **{each.lower(): each for each in re.findall("[A-Z]{3,}(?![a-z])", model)}}
    if re.fullmatch("[A-Z][aeiou][a-z]", family):  # a proper name, and no acronym
        spelt[family.lower()] = family.lower()
    title = " ".join(spelt.get(word.lower()) or cased(word) for word in plain if word)
    title = re.sub("segmentation (?=merg|embed)", "segment ", title)
    title = re.sub(r"^([a-z]{2,3}) (?=[A-Z]{3} )", r"\1", re.sub(r"Vit\b", "ViT", title))  # RepVGG
    title = re.sub("^(up|down)$| basic$", r"\g<0> block", title)
    return capitalised(re.sub(r"\b(depth|point) wise", r"\1wise", title)) or kind


def less_its_holder(kind: str, holder: str, model: str) -> str:
    """A long class in words, without the start that it shares with the class around it. Others give nothing.

    >>> less_its_holder("PixelDecoderMultiscaleDeformableAttention", "PixelDecoderLayer", "Net")
    'Multiscale deformable attention'
    """
    words, theirs = without_model(kind, model)[1], without_model(holder, model)[1]
    shared = len(list(takewhile(bool, map(eq, words, theirs))))
    return class_title("".join(words[shared:])) if len(words) > 4 and 0 < shared < len(words) - 1 else ""


def _class_words(kind: str) -> list[str]:
    words: list[str] = []
    for word in _CLASS_WORDS.split(
        re.sub(r"^(\D+)[123][dD](?=$|(?<=[a-z]..)[A-Z]|[A-Z][a-z])", r"\1", kind.strip("_"))
    ):
        is_a_version = words and words[-1].lower() in _BARE and word[-1:].isdigit()
        if words and _ENDS_A_WORD.fullmatch(word) and not is_a_version:
            words[-1] += word
        else:
            words += filter(None, word.split("_"))
    return words
