"""A simulated chain of shops, whose true sales are known. All of it is synthetic."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from decimal import Decimal
from itertools import count
from random import Random

START = date(2024, 1, 28)
ROUTINES = ("daily", "daily, one name", "month to date", "sliding")


@dataclass(frozen=True)
class Sale:
    day: date
    number: int
    store: str
    amount: Decimal


@dataclass
class Export:
    name: str
    text: str
    is_routine: bool = True
    """Otherwise it is damaged, and must change nothing."""


@dataclass
class Shop:
    name: str
    random: Random
    routine: str
    has_ids: bool
    sales: list[Sale] = field(default_factory=list)
    exports: list[tuple[str, set[int]]] = field(default_factory=list)
    """Each name, with the numbers of its sales."""

    def __post_init__(self):
        self._numbers = count(1)
        # All different, since sales without ids that look alike are rightly held.
        self._amounts = iter(self.random.sample(range(2000, 3000), 900))

    def close(self, day):
        """A day's sales, now and then with a late order of the day before."""
        new = [self._sale(day) for _ in range(self.random.randint(5, 9))]
        if self.sales and self.random.random() < 0.3:
            new.insert(0, self._sale(day - timedelta(1)))
        self.sales += new
        # The month of the first exports runs on, as a shop's books do until they are closed.
        first = {"month to date": START, "sliding": day - timedelta(2)}.get(self.routine)
        sales = [each for each in self.sales if each.day >= first] if first else new
        name = (
            "orders.csv" if self.routine in ("daily, one name", "sliding") else f"{self.name}_{len(self.exports)}.csv"
        )
        self.exports.append((name, {each.number for each in sales}))
        return Export(name, self._text(sales))

    def correct(self):
        """The latest export again, with an amount changed or a sale moved to its last day."""
        name, sales = self._latest()
        sale = self.random.choice(sales[1:-1])
        changed = Sale(sale.day, sale.number, sale.store, self._amount())
        if self.random.random() < 0.5:
            changed = Sale(max(each.day for each in sales), sale.number, sale.store, sale.amount)
        self.sales[self.sales.index(sale)] = changed
        return Export(self.random.choice([name, f"fixed_{self.random.random()}.csv"]), self._text(self._latest()[1]))

    def save_again(self):
        sales = self._latest()[1]
        self.random.shuffle(sales)
        text = self._text(sales).upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        return Export(f"copy_{self.random.random()}.csv", text)

    def damage(self):
        name, sales = self._latest()
        text = self._text(sales)
        lines = text.splitlines(keepends=True)
        damaged = self.random.choice(
            [
                "".join(lines[: self.random.randrange(2, len(lines))]),
                text[: self.random.randrange(len(lines[0]) + len(lines[1]), len(text) - 4)],
                lines[0] + "".join(lines[1:]).replace(".", ""),
                "".join([*lines[:2], lines[2].rpartition(",")[0] + ",#REF!\n", *lines[3:]]),
                text.replace("amount", "amuont"),
            ]
        )
        return Export(name, damaged, is_routine=False)

    def _latest(self):
        name, numbers = self.exports[-1]
        return name, [each for each in self.sales if each.number in numbers]

    def _sale(self, day):
        return Sale(day, next(self._numbers), self.name, self._amount())

    def _amount(self):
        return Decimal(next(self._amounts)).scaleb(-2)

    def _text(self, sales):
        rows = [(each.day, *[each.number] * self.has_ids, each.store, each.amount) for each in sales]
        header = ("date", *["order_id"] * self.has_ids, "store", "amount")
        return "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))


def trade(seed, days):
    """Yields each export, with the chain's true sales once it has been delivered."""
    random = Random(seed)
    shops = [Shop(name, random, random.choice(ROUTINES), random.random() < 0.5) for name in ("north", "south")]
    for day in (START + timedelta(offset) for offset in range(days)):
        for shop in random.sample(shops, len(shops)):
            afterwards = random.choices([shop.correct, shop.save_again, shop.damage], k=random.randrange(3))
            for step in (lambda shop=shop, day=day: shop.close(day), *afterwards):
                export = step()
                yield export, Counter((sale.day, sale.store, sale.amount) for each in shops for sale in each.sales)


def ordinary_month(seed):
    """Yields a month's exports of one shop for each routine, half of them without ids; and the shops."""
    random = Random(seed)
    with_ids = random.sample([True, True, False, False], len(ROUTINES))
    shops = list(map(Shop, ("north", "south", "east", "west"), [random] * len(ROUTINES), ROUTINES, with_ids))
    for day in (START + timedelta(offset) for offset in range(30)):
        for shop in random.sample(shops, len(shops)):
            yield shop.close(day), shops
