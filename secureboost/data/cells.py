"""What one cell means: its text, and its number under each notation."""

import calendar
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta

# Spelled out, so that Python and Arrow trim alike. NUL pads fixed-width exports.
SPACES = "\0\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200C))
)
_MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# Among words, "None" and "-" are categories like any other.
_MISSING_NUMBER = _MISSING | {"none", "n.a.", ".", "-", "--", "\u2013", "\u2014"}
_BOOLEANS = {"false": 0.0, "true": 1.0}
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")

PLAIN_NUMBER = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)", re.I | re.A)
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?:([, '\u2019])[0-9]{3}(?:\1[0-9]{3})*|(,[0-9]{2})+,[0-9]{3})(\.[0-9]*)?"
)
_SWAP_MARKS = str.maketrans(".,", ",.")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = {calendar.month_name[month][:size].lower(): month for month in range(1, 13) for size in (3, 4, 9)}
_CLOCK = r"(?:,?[ T](?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*) ?(?P<half>[ap]m)? ?(?P<zone>Z|UTC|[-+][\d:]+)?)?"


def _dates(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern + _CLOCK, re.I | re.A) for pattern in patterns]


_CLEAR_DATES = _dates(
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})-(?P<month>\d\d)(?P<day>)",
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
        return whole[1]
    return lower if lower in _BOOLEANS else text


# A notation gives a cell's number, or None if the cell is not written that way.
Notation = Callable[[str], float | None]


def is_missing_number(text: str) -> bool:
    return text.lower() in _MISSING_NUMBER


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


def decimal_mark(rows: Iterable[Iterable[str]]) -> str:
    """A comma if some cell can only have a decimal comma, else a point likewise, else nothing."""
    marked = {clean(cell) for row in rows for cell in row if "," in cell or "." in cell}
    readable = {(point_number(cell) is not None, comma_number(cell) is not None) for cell in marked}
    return "," if (False, True) in readable else "." if (True, False) in readable else ""


def boolean(text: str) -> float | None:
    return _BOOLEANS.get(text.lower())


def day_first_date(text: str) -> float | None:
    return _days(text, _DAY_FIRST)


def month_first_date(text: str) -> float | None:
    return _days(text, _MONTH_FIRST)


DATE_NOTATIONS = (day_first_date, month_first_date)
NOTATIONS: tuple[Notation, ...] = (point_number, comma_number, boolean, *DATE_NOTATIONS)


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
