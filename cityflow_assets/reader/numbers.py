"""Numbers as people write them."""

import re
from decimal import Decimal

from cityflow_assets.reader.currencies import CURRENCY_MARK as _CURRENCY

_AMOUNT = re.compile(
    rf"(?P<before>[-+( ]*(?:{_CURRENCY}[-+( ]*)?)"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?P<exponent>[eE][-+]?\d{1,3})?"
    rf"(?P<after>[-) ]*(?:{_CURRENCY}[-) ]*)?)",
    re.ASCII,
)
_ACCOUNTING_ZERO = re.compile(rf"{_CURRENCY} *-+|-+ *{_CURRENCY}")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2014\u2019", "---'")


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    """A number with this decimal mark, whose digits may be grouped as in 1,234,567 or India's 12,34,567."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return re.compile(rf"(?=.*\d)({grouped}|\d*)(?:[{mark}](\d*))?")


_GRAMMARS = (_grammar(".", ","), _grammar(",", "."))


def read_number(text: str) -> tuple[Decimal | None, Decimal | None]:
    """The value if the decimal mark is a point, and if it is a comma. Each is None if that reading is impossible."""
    # Exports put an apostrophe before a minus, so that a spreadsheet sees no formula.
    text = text.translate(_TYPOGRAPHY).removeprefix("'")
    amount = _AMOUNT.fullmatch(text)
    if not amount:
        zero = Decimal(0) if _ACCOUNTING_ZERO.fullmatch(text) else None
        return zero, zero
    sign = _SIGNS.get("".join(char for char in amount["before"] + amount["after"] if char in "-+()"))

    def reading(grammar: re.Pattern[str]) -> Decimal | None:
        if sign is None or not (parts := grammar.fullmatch(amount["digits"])):
            return None
        whole = "".join(filter(str.isdigit, parts[1]))
        return Decimal(f"{sign}0{whole}.{parts[2] or ''}{amount['exponent'] or ''}")

    return reading(_GRAMMARS[0]), reading(_GRAMMARS[1])
