"""What one cell means: its text, and its number under each notation."""

import calendar
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

from secureboost.columns import Notation

# Spelled out, so that Python and Arrow trim alike. NUL pads fixed-width exports.
SPACES = "\0\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200C))
)
_MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# Among words, "None" and "-" are categories like any other.
MISSING_NUMBER = _MISSING | {"none", "n.a.", ".", "-", "--", "\u2013", "\u2014"}
_BOOLEANS = {"false": 0.0, "true": 1.0}
_WHOLE = re.compile(r"(-?[0-9]+)\.0+|(0)E-[0-9]+")

PLAIN_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)", re.I | re.A)
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?:([, '\u2019])[0-9]{3}(?:\1[0-9]{3})*|(,[0-9]{2})+,[0-9]{3})(\.[0-9]*)?"
)
_SWAP_MARKS = str.maketrans(".,", ",.")
_MONEY = r"[$\xa2-\xa5\u20a0-\u20bf]"
# 13.49%, -$5, EUR 12 or 36 months, but not the codes 12B and 860xx. Brackets and 12- match, and are not read.
_QUANTITY = re.compile(
    rf"([-+(\u2212]?)([A-Z]{{0,2}}{_MONEY}|(?:USD|EUR|GBP|CHF|CNY|JPY|INR|CAD|AUD|Rs\.?|kr\.?))?\s?"
    r"([-(]?\.?\d(?:[\d.,'\u2019\s]*\d)?(?:[eE][-+]?\d+)?)"
    rf"((?:\s?(?:[%\u2030°]|{_MONEY})|\s[^\W\d]|(?!xx|XX|[A-JLN-Z]$)[^\W\d_])[^\d()]*)?([-)]?)"
)
# Cells that two notations may read differently.
DOUBTFUL = re.compile(r"^[^0-9]?[1-9][0-9]{0,2}[.,][0-9]{3}$|^[0-9][0-9]?[-/][0-9][0-9]?[-/]")
_LONGEST_VALUE = 50

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = {calendar.month_name[month][:size].lower(): month for month in range(1, 13) for size in (3, 4, 9)}
_CLOCK = r"(?:,?[ T](?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*) ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|[-+][\d:]+)?)?"
_YEAR = r"(?:19|20)\d\d"
_MONTH = "|".join(_MONTHS)
_ANY_MONTH = rf"(?:{_MONTH}|ene|gen|f[eé]v|mär|a[bv]r|ma[ig]|jui|giu|lug|ago|ao[uû]|set|o[ktu]t|d[eéi][cz])"
# Forms that are not read: 1/31/24, 3. März 2024, Jan-24, 24-Jan, 01/24, 12:30, 2024Q1 and the like.
_DATE_LIKE = re.compile(
    r"(?:[a-z]{3,9},? )?(?:\d{1,4}([-/.])(?:\d\d?|[a-z]{3})\1\d{2,4}(?:[ T,]+\d\d?:.*)?"
    rf"|(?:\d\d?\w{{0,2}}\W+(?:de |of )?)?{_ANY_MONTH}\w{{0,6}}\W+(?:[\w: ]{{1,16}}\W+)?{_YEAR}(?:\W.*)?)"
    rf"|(?:{_MONTH})\W*\d\d?(?:\W+\d\d)?|\d{{1,4}}\W*(?:{_MONTH})\.?(?:\W*\d\d)?|\d\d/\d\d"
    rf"|\d+:\d\d[:.\d]* ?(?:[ap]m)?|{_YEAR}(?:(?:\W?[qwmh]|[-/])\d\d?|年.*)|[qh][1-4](?:\W?{_YEAR}|\W\d\d)"
    rf"|(?:\d\d[a-z]{{3}}{_YEAR}:|{_YEAR}\d{{4}}T|\d+ days?,? \d+:)[\d:.]+Z?",
    re.I,
)


def _dates(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern + _CLOCK, re.I | re.A) for pattern in patterns]


_CLEAR_DATES = _dates(
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})[-/](?P<month>\d\d|[a-z]{3,9})(?P<day>)",
    rf"(?P<month>\d\d?(?=[-/])|[a-z]{{3,9}})\.?[-/, ]{{0,2}}(?P<year>{_YEAR})(?P<day>)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d?)[- ]?(?P<month>[a-z]{3,9})[-, ]{0,2}(?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_DAY_FIRST = _CLEAR_DATES + _dates(r"(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{4})")
_MONTH_FIRST = _CLEAR_DATES + _dates(r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4})")


def clean(text: str) -> str:
    """Without outer spaces, in Unicode's composed form."""
    return unicodedata.normalize("NFC", text.strip(SPACES))


def fold(text: str) -> str:
    """Equal for spellings that differ only in letter case or width."""
    return unicodedata.normalize("NFKC", text).casefold()


def shown(text: str) -> str:
    """Quoted for a message: short, and free of control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def cell_text(value: object) -> str:
    """A Python value as a clean CSV file would hold it."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, Decimal):
        return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", f"{value:f}")
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, timedelta):
        return cell_text(value / timedelta(days=1))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).lower() if isinstance(value, bool) else str(value)


def category(text: str) -> str | None:
    """The name that a cell has in a text column, or None if it is missing."""
    text = clean(text)
    lower = text.lower()
    if lower in _MISSING:
        return None
    if whole := _WHOLE.fullmatch(text):
        return whole[1] or whole[2]
    return lower if lower in _BOOLEANS else text


def is_missing_number(text: str) -> bool:
    return text.lower() in MISSING_NUMBER


def point_number(text: str) -> float | None:
    """1234.5 or 1,234.5"""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if PLAIN_NUMBER.fullmatch(text):
        return float(text)
    return float(re.sub("[, '\u2019]", "", text)) if _GROUPED.fullmatch(text) else None


def comma_number(text: str) -> float | None:
    """1234,5 or 1.234,5"""
    return point_number(text.translate(_SWAP_MARKS))


def split_unit(text: str) -> tuple[str, str]:
    """A cell without its unit or currency sign, and that in one spelling."""
    parts = len(text) <= _LONGEST_VALUE and not _DATE_LIKE.fullmatch(text) and _QUANTITY.fullmatch(text)
    if not parts:
        return text, ""
    sign, before, digits, after, end = parts.groups("")
    return sign + digits + end, re.sub(r"(?<=\w\w)s$", "", fold(before + after.strip()))


def resemblance(text: str) -> str | None:
    """The unit of a cell that looks like a number, "date" for one that looks like a date, else None."""
    if len(text) > _LONGEST_VALUE:
        return None
    if _DATE_LIKE.fullmatch(text) or _days(text, _DAY_FIRST) is not None:
        return "date"
    return split_unit(text)[1] if _QUANTITY.fullmatch(text) or point_number(text) is not None else None


def decimal_marks(rows: Iterable[Iterable[str]]) -> str:
    """The marks that some cell can only have as its decimal one."""
    marked = {split_unit(clean(cell))[0] for row in rows for cell in row if "," in cell or "." in cell}
    readable = {(point_number(cell) is not None, comma_number(cell) is not None) for cell in marked}
    return "." * ((True, False) in readable) + "," * ((False, True) in readable)


# Each gives a cell's number, or None if the cell is not written that way.
NOTATIONS: dict[Notation, Callable[[str], float | None]] = {
    "point": point_number,
    "comma": comma_number,
    "boolean": lambda text: _BOOLEANS.get(text.lower()),
    "day first": lambda text: _days(text, _DAY_FIRST),
    "month first": lambda text: _days(text, _MONTH_FIRST),
}
DATE_NOTATIONS: tuple[Notation, ...] = ("day first", "month first")


def _days(text: str, patterns: list[re.Pattern[str]]) -> float | None:
    """Days since 1970. A time without a zone is taken as UTC, so that all machines agree."""
    parts = next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)
    if parts is None:
        return None
    try:
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        day = date(int(parts["year"]), month, int(parts["day"] or 1))
        return (datetime.combine(day, _clock(parts)) - _EPOCH) / timedelta(days=1)
    except ValueError:
        return None


def _clock(parts: re.Match[str]) -> time:
    if not parts["hour"]:
        return time(tzinfo=UTC)
    hour = int(parts["hour"])
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    zone = (parts["zone"] or "Z").upper().replace("UTC", "Z")
    return time.fromisoformat(f"{hour:02}{parts['rest']}{zone}")
