"""Notices an `Amount` column that holds how many were sold, and not what they cost."""

import re
from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa

from cityflow_assets.errors import BadData
from cityflow_assets.sources.reader.layout import Field, Layout, excerpt, header_key

PRICE = re.compile(r"(unit|item|sales?|selling|retail)?price(each|per\w+|usd|eur|gbp)?")
QUANTITY = re.compile(r".*(qty|quantity).*|(units|items|pieces|pcs)(sold)?|count")


def price_header(headers: Sequence[str]) -> str | None:
    """The header of the unit price, if no other header is plainly that of the quantity."""
    if any(QUANTITY.fullmatch(header_key(header)) for header in headers):
        return None
    return next((header for header in headers if PRICE.fullmatch(header_key(header))), None)


def refuse_quantities(sample: pa.Table, field: Field, layout: Layout, table_name: str) -> None:
    """`sample` has the amounts and the prices under their headers, and then their lines."""
    rows = [row for row in zip(*(column.to_pylist() for column in sample.columns), strict=True) if all(row)]
    counts = [(amount, price, line) for amount, price, line in rows if _is_count(abs(amount), abs(price))]
    if counts and len(counts) >= len(rows) / 2:
        (amount, price, line), (header, other, _) = counts[0], sample.column_names
        remedy = f"set {layout.header_setting(field, header)}" if layout.columns_place else f"remove {excerpt(other)}"
        raise BadData(
            f"In {table_name}, {excerpt(header)} could be money or a quantity sold at {excerpt(other)}, so line {line} "
            f"is worth '{amount:.2f}' or '{amount * price:.2f}'. If it is money, {remedy}. "
            f"If it is a quantity, rename it Quantity, and put quantity times price under {excerpt(header)}."
        )


def _is_count(amount: Decimal, price: Decimal) -> bool:
    """Money would be a multiple of the price, or near one after tax or a discount, and would then have cents too."""
    is_whole = amount % 1 == 0
    return amount % price != 0 and (amount < price / 2 or (is_whole and (amount < price or price % 1 != 0)))
