"""The index's analyzer: lowercase the whole value, then split it as Lucene's word delimiter filter does."""

import re
import unicodedata
from functools import lru_cache

_ASCII_TOKEN = re.compile(r"([a-z]+|[0-9]+)(?:(?<=[a-z])'s(?![a-z0-9]))?")

# Other text is split by its shape, a string with one of these for each character: l lowercase, s the letter s,
# U uppercase with no lowercase form, a caseless letter or mark, d digit, x joins anything, ' itself, space the rest.
_SHAPE_TOKEN = re.compile(
    r"([lsUadx](?:(?<=[ls])[lsax]|(?<=[Ua])[lsUax]|(?<=d)[dx]|(?<=x)[lsUadx])*)(?:(?<!d)'s(?![lsUadx]))?"
)
_CATEGORIES = {"Ll": "l", "Lu": "U", "Cs": "x"} | dict.fromkeys(("Nd", "Nl", "No"), "d")
_CATEGORIES |= dict.fromkeys(("Lt", "Lm", "Lo", "Mn", "Me", "Mc"), "a")


class _Shapes(dict[int, str]):
    def __missing__(self, code: int) -> str:
        if code > 0xFFFF:
            return "x"  # Java sees two surrogates.
        character = chr(code)
        if code < 256:
            shape = "l" if character.islower() else "d" if character.isdecimal() else " "
        else:
            shape = _CATEGORIES.get(unicodedata.category(character), " ")
        self[code] = shape
        return shape


_SHAPES = _Shapes({ord("s"): "s", ord("'"): "'"})


def lowercase(text: str) -> str:
    """Java lowers one character at a time, so these two have none of Python's special cases."""
    if not text.isascii():
        text = text.replace("\u0130", "i").replace("\u03a3", "\u03c3")
    return text.lower()


def split(lowered: str) -> list[str]:
    if lowered.isascii():
        return _ASCII_TOKEN.findall(lowered)
    return [lowered[found.start() : found.end(1)] for found in _SHAPE_TOKEN.finditer(lowered.translate(_SHAPES))]


def tokens(text: str) -> list[str]:
    return split(lowercase(text))


@lru_cache(maxsize=128)
def distinct_tokens(lowered: str) -> frozenset[str]:
    """Cached, so that all the queries that look at one document split its text once."""
    return frozenset(split(lowered))
