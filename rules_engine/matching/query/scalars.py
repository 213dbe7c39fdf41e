"""Numbers, booleans and keywords, read as the server's Java reads them."""

import math
import re
import struct
from decimal import Decimal

from rules_engine.matching.query.errors import BadValue, Unsupported, shown
from rules_engine.matching.query.mapping import KEYWORD_LIMIT, Kind

Scalar = str | int | float
NUMERIC_KINDS = (Kind.INTEGER, Kind.LONG, Kind.DOUBLE, Kind.FLOAT)

_DECIMAL = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_JAVA_DECIMAL = re.compile(_DECIMAL)
_JAVA_DOUBLE = re.compile(rf"({_DECIMAL})[dDfF]?")
_JAVA_HEXADECIMAL = re.compile(r"[+-]?0x[0-9a-f.]+p[+-]?[0-9]+[df]?", re.IGNORECASE)
_WHOLE_BITS = {Kind.INTEGER: 31, Kind.LONG: 63}
_BLANKS = "".join(map(chr, range(33)))


def trim(text: str) -> str:
    return text.strip(_BLANKS)


def document_text(value: Scalar) -> str:
    """A document's value as its JSON spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def query_text(value: Scalar) -> str:
    """A query's value as Java prints it: 1e7 is 1.0E7."""
    if isinstance(value, float) and value and not 1e-3 <= abs(value) < 1e7:
        mantissa, _, exponent = f"{Decimal(repr(value)).normalize():E}".partition("E")
        return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"
    return document_text(value)


def fits_keyword(text: str) -> bool:
    """The limit counts UTF-16 units."""
    if text.isascii() or len(text) > KEYWORD_LIMIT:
        return len(text) <= KEYWORD_LIMIT
    return len(text.encode("utf-16-le", "surrogatepass")) <= 2 * KEYWORD_LIMIT


def single_precision(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.inf


def parse_double(text: str) -> float | None:
    found = _JAVA_DOUBLE.fullmatch(trim(text))
    return float(found[1]) if found else None


def parse_number(text: str, kind: Kind) -> float:
    """The value to compare with a numeric field. It keeps its fraction, also for a field of whole numbers."""
    value = parse_double(text)
    if value is None and _JAVA_HEXADECIMAL.fullmatch(trim(text)):
        raise Unsupported(f"the hexadecimal number {shown(text)} is not supported")
    if value is None or (kind is Kind.LONG and not _JAVA_DECIMAL.fullmatch(text)):
        raise BadValue(f"{shown(text)} is not a number")
    if kind is Kind.FLOAT:
        value = single_precision(value)
    elif kind is Kind.LONG and 2**53 <= abs(value) < 2**64:
        value = int(Decimal(text))
    limit = 2 ** _WHOLE_BITS[kind] if kind in _WHOLE_BITS else math.inf
    if math.isinf(value) or not -limit <= value <= limit - 1:
        raise BadValue(f"{shown(text)} is out of range for a field of type {kind}")
    if value == 0 and kind not in _WHOLE_BITS and math.copysign(1, value) < 0:
        return -math.ulp(0)  # The index sorts minus zero just below zero.
    return value


def is_infinite(text: str) -> bool:
    return trim(text).lstrip("+-") in ("Infinity", "NaN") or math.isinf(parse_double(text) or 0)


def parse_boolean(text: str) -> bool:
    if text not in ("true", "false"):
        raise BadValue(f"{shown(text)} is neither true nor false")
    return text == "true"
