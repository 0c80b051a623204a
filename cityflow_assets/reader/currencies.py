"""Keeps money in several currencies from being added up."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader.layout import NOT_COUNTED, Layout, currency_clash
from cityflow_assets.reader.table import NULLS

# The currencies that use each sign. It means the first, unless the row or the setting names another of them.
SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "¥": "JPY CNY",
    "KR": "SEK NOK DKK ISK",
    **{"US$": "USD", "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "S$": "SGD", "HK$": "HKD"},
    **{"NT$": "TWD", "MX$": "MXN", "R$": "BRL", "€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₽": "RUB"},
    **{"₺": "TRY", "₴": "UAH", "₪": "ILS", "₱": "PHP", "₫": "VND", "₦": "NGN", "฿": "THB", "円": "JPY", "元": "CNY"},
    **{"ZŁ": "PLN", "KČ": "CZK", "LEI": "RON"},
}
# Amazon's reports may say only "local currency", which their marketplace then tells.
MARKETPLACES = {
    **{"COM": "USD", "CA": "CAD", "COM.MX": "MXN", "COM.BR": "BRL", "CO.UK": "GBP", "SE": "SEK", "PL": "PLN"},
    **{"CO.JP": "JPY", "COM.AU": "AUD", "IN": "INR", "SG": "SGD", "AE": "AED", "SA": "SAR", "COM.TR": "TRY"},
    **dict.fromkeys(("DE", "FR", "IT", "ES", "NL", "IE", "COM.BE"), "EUR"),
}
CODES = sorted({*" ".join(SIGNS.values()).split(), "AED", "BGN", "CHF", "EGP", "HUF", "IDR", "MYR", "SAR", "ZAR"})
CURRENCY_MARK = rf"(?:[A-Z]{{1,2}}\$|(?ui:{'|'.join(map(re.escape, [*CODES, *SIGNS]))})|(?<=[\d ])kr\.)"
_NOT_A_MARK = r"[eE][-+]?\p{Nd}|[^\pL\p{Sc}]"


class Currencies:
    """Records which currencies each number column of one file holds."""

    def __init__(self, layout: Layout, file_name: str) -> None:
        self.layout, self.file_name = layout, file_name
        self.chosen = layout.currency and _code(layout.currency, None)
        self.places: dict[str, dict[str, str]] = {}  # By column, where each currency is first found.

    @property
    def only_one(self) -> str | None:
        """The file's currency, for a source that must have only one."""
        found = (currency for places in self.places.values() for currency in places)
        return next(found, None) if self.layout.currency_field else None

    def others(self, column: str, text: pa.Array, named: pa.Array, stated: str, lines: pa.Array) -> pa.Array:
        """Why each row is not counted, if it is not in the currency that the settings choose.

        If they choose none, a second currency refuses the file. `text` has the numbers as written, `named` is the
        currency column, and `stated` the currency above the header. Rows that are null in `named` are passed over.
        """
        marks = pc.replace_substring_regex(text, _NOT_A_MARK, "")
        pairs = pc.binary_join_element_wise(marks.fill_null(""), named, "\t")
        distinct = pc.unique(pairs.drop_null())
        places, reasons = self.places.setdefault(column, {}), []
        for pair in distinct.to_pylist():
            mark, _, name = pair.partition("\t")
            currency = ("" if name.lower() in NULLS else _code(name, self.chosen)) or stated
            currency = _code(mark, currency or self.chosen) or currency
            is_other = currency and self.chosen and currency != self.chosen
            reasons.append(f"{NOT_COUNTED}in {currency}" if is_other else None)
            if currency and not is_other and currency not in places:
                places[currency] = f"line {lines[pc.index(pairs, pair).as_py()]}"
            if len(places) > 1:
                raise BadData(f"In {self.file_name}, {currency_clash(places, self.layout)}")
        return pa.array(reasons, pa.string()).take(pc.index_in(pairs, distinct))


def stated_currency(titles: Iterable[Iterable[str]]) -> str:
    """From a line above the header, such as "All amounts in USD"."""
    stated = re.search(r"(?i:amounts (?:are )?in|currency:) +([A-Z]{3})\b", " ".join(chain(*titles)))
    return stated[1] if stated else ""


def currency_of(number: str) -> str:
    mark = re.search(CURRENCY_MARK, number)
    return _code(mark[0].rstrip("."), None) if mark else ""


def _code(text: str, likeliest: str | None) -> str:
    text = unicodedata.normalize("NFKC", text).upper()
    if "AMAZON" in text:
        return MARKETPLACES.get(text.removeprefix("AMAZON."), "")
    codes = SIGNS[text].split() if text in SIGNS else [text]
    return likeliest if likeliest and likeliest in codes else codes[0]
