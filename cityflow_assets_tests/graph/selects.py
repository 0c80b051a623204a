"""Draws SELECTs. Each gives the columns day, k and v, and the same rows whenever it is run."""

from random import Random

DAILY = ("(select day, k, v from validated.a)", "(select ts::date as day, k, v from validated.b)", "validated.c")
LOOKUP = "lookups.l"
JOINS = ("join", "join", "left join", "left join", "right join", "full join", "semi join", "anti join")
SAME_DAY = (
    "{0}.day = {1}.day",
    "{1}.day = {0}.day and {0}.k = {1}.k",
    "{0}.day is not distinct from {1}.day",
    "{0}.day + 1 = {1}.day + interval 1 day",
)
OTHER_DAYS = (
    "{0}.k = {1}.k",
    "{1}.day between {0}.day - 2 and {0}.day",
    "{1}.day < {0}.day",
    "{1}.day = {0}.day - interval '1 day'",
    "{1}.day = {0}.day + 1",
    "{1}.day > {0}.day - interval 30 hour and {1}.day <= {0}.day",
    "{1}.day + interval '1' > {0}.day and {1}.day <= {0}.day",
    "({0}.day = {1}.day or {0}.v = {1}.v)",
)
PARTITIONS = ("partition by day", "partition by k, day", "partition by k", "")
WINDOWS = (
    "sum(v) over ({})",
    "sum(v) over ({} order by day)",
    "sum(v) over ({} order by day desc)",
    "sum(v) over ({} order by day range interval 2 day preceding)",
    "sum(v) over ({} order by day range between interval 3 day preceding and interval 1 day preceding)",
    "sum(v) over ({} order by day range between current row and interval 1 day following)",
    "sum(v) over ({} order by day groups 1 preceding exclude current row)",
    "sum(v) over ({} order by day, k, v rows 2 preceding)",
    "lag(v) over ({} order by day, k, v)",
    "lag(v, -1) over ({} order by day, k, v)",
    "lead(v) over ({} order by day, k, v)",
    "rank() over ({} order by day)",
    "rank(order by v) over ({} order by day)",
    "ntile(2) over ({} order by day, k, v)",
)


class Selects:
    def __init__(self, seed):
        self.pick = Random(seed).choice

    def select(self, depth):
        forms = (self.join, self.join, self.three_tables, self.using, self.odd_join, self.subquery, self.subquery)
        return self.pick((*forms, self.set_operation, self.window, self.grouping, self.renaming))(depth - 1)

    def table(self, depth):
        if depth and self.pick((True, False)):
            return f"({self.select(depth)})"
        return self.pick((*DAILY, *DAILY, LOOKUP))

    def condition(self, first="x", second="y"):
        return self.pick(self.pick((SAME_DAY, SAME_DAY, OTHER_DAYS))).format(first, second)

    def day(self, *tables):
        days = [f"{each}.day" for each in tables]
        some = f"coalesce({self.pick(days)}, {self.pick(days)})"
        return self.pick((days[0], self.pick(days), some, f"coalesce({', '.join(days)})"))

    def joined(self, tables, source):
        """Perhaps with a window, which shows whether the day can be null."""
        day, v = self.day(*tables), " + ".join(f"coalesce({each}.v, 100)" for each in tables)
        v = self.pick((v, v, f"sum({v}) over (partition by {self.day(*tables)})"))
        return f"select {day} as day, {self.pick(tables)}.k, {v} as v from {source}"

    def join(self, depth):
        kind = self.pick(JOINS)
        source = f"{self.table(depth)} x {kind} {self.table(depth)} y on {self.condition()}"
        return self.joined("x" if kind in ("semi join", "anti join") else "xy", source)

    def three_tables(self, depth):
        x, y, z = (f"{self.table(depth)} {alias}" for alias in "xyz")
        first, second = self.pick(JOINS[:6]), self.pick(JOINS[:6])
        sources = (
            f"{x} {first} {y} on {self.condition()} {second} {z} on {self.condition(self.pick('xy'), 'z')}",
            f"{x} {first} {y} on x.day = y.day {second} {z} on {self.day('x', 'y')} = z.day",
            f"{x} {first} ({y} cross join {z}) on {self.condition()} where {self.condition('y', 'z')}",
            f"{x}, {y}, {z} where {self.condition()} and {self.condition(self.pick('xy'), 'z')}",
            f"{x} {first} {y} on {self.condition()} and exists (from {z} where {self.condition(self.pick('xy'), 'z')})",
        )
        source = self.pick(sources)
        return self.joined("xy" if "exists (from " + z in source else "xyz", source)

    def using(self, depth):
        x, y, kind = self.table(depth), self.table(depth), self.pick(JOINS[:6])
        source = f"{x} x {kind} {y} y using ({self.pick(('day', 'day, k', 'k'))})"
        return self.pick(
            (
                f"from {x} x natural {self.pick(JOINS)} {y} y",
                f"select {self.pick('xy')}.* from {source}",
                f"select day, k, v from (from {source})",
                f"select day, k, v from (select * exclude (x.day) from {source})",
                f"select day, k, v from (from {source}) t(day, k, v)",
                f"select day, x.k, y.v from {source}",
                self.joined("xy", source),
            )
        )

    def odd_join(self, depth):
        x, y, outer = self.table(depth), self.table(depth), self.pick(("", "left", "right"))
        # Of several rows that are as near, DuckDB takes any.
        y_once = f"(select day, k, sum(v) as v from {y} group by all)"
        sources = (
            f"{x} x asof {outer} join {y_once} y on x.k = y.k and x.day {self.pick(('>=', '>', '<='))} y.day",
            f"{x} x asof {outer} join {y_once} y using (k, day)",
            f"{x} x asof {outer} join (select day, 1 as k, v from {y} group by all) y on x.day = y.day and x.v >= y.v",
            f"(from {x} order by all) x positional join (from {y} order by all) y",
            f"{x} x cross join {y} y",
            f"{x} x, lateral (from {y} z where {self.condition('x', 'z')}) y",
            f"{x} x left join lateral (from {y} z where {self.condition('x', 'z')} order by all limit 1) y on true",
            f"{x} x, lateral (select x.day, x.k, sum(v) as v from {y} z where {self.condition('x', 'z')}) y",
        )
        return self.joined("xy", self.pick(sources))

    def subquery(self, depth):
        x, y, z, condition = self.table(depth), self.table(depth), self.table(0), self.condition()
        rows = self.pick(
            (
                f"from {y} y where {condition}",
                f"from {y} y where {condition}",
                f"from (from {y} y where {condition}) y",
                f"from {y} y where {condition} and exists (from {z} z where {self.condition(self.pick('xy'), 'z')})",
                f"from {y} y left join {z} z on {self.condition('y', 'z')} where {condition}",
                f"from {y} y where y.day = day",
                f"from (select v, day as d, columns('^day$') + 1 from {y}) y where d = day",
            )
        )
        return self.pick(
            (
                f"select day, k, (select sum(y.v) {rows}) as v from {x} x",
                f"from {x} x where {self.pick(('', 'not'))} exists ({rows})",
                f"from {x} x where v {self.pick(('in', 'not in', '> all'))} (select y.v {rows})",
                f"select day, k, (select y.v {rows} order by (from {z} z select count(*) where z.v = y.v), y.v limit 1)"
                f" as v from {x} x",
                f"select day, k, sum(v) as v from {x} x group by day, k having sum(v) > (select count(*) {rows})",
            )
        )

    def set_operation(self, depth):
        x, y = self.table(depth), self.table(depth)
        kind = self.pick(("union", "union all", "except", "except all", "intersect", "intersect all"))
        return self.pick(
            (
                f"from {x} {kind} from {y}",
                f"from {x} union all by name select v, k, day from {y}",
                f"select day, k, v from (select * like 'v', day, k from {x} {kind} select v, day, k from {y})",
                f"with t as (from {x}) from t {kind} select day + 1, k, v from t",
                f"with recursive t as (from {x} union select day, k, v + 1 from t where v < 3) from t",
            )
        )

    def window(self, depth):
        x, window = self.table(depth), self.pick(WINDOWS).format(self.pick(PARTITIONS))
        return self.pick(
            (
                f"select day, k, {window} as v from {x}",
                f"from {x} qualify {window} < 3",
                f"select day, k, v from (select day as d, k, v, day - k as day from {x} qualify {window} < 3) t(day)",
            )
        )

    def grouping(self, depth):
        x, y = self.table(depth), self.table(depth)
        sets = self.pick(("day, k", "day, rollup (k)", "cube (day, k)", "grouping sets ((day), (k, day), (day))"))
        return self.pick(
            (
                f"select day, k, sum(v) as v from {x} group by {sets}",
                f"select {self.pick('xy')}.day, 1 as k, sum(x.v) as v from {x} x join {y} y on x.day = y.day"
                " group by x.day, rollup (y.day)",
                f"select max(day) as day, k, sum(v) as v from {x} group by all",
                f"select distinct day, k, 1 as v from {x}",
                f"select distinct on ({self.pick(('day', 'k', 'k, day'))}) day, k, v from {x} order by v, k, day",
                f"from {x} order by all limit 4",
            )
        )

    def renaming(self, depth):
        x, y = self.table(depth), self.table(depth)
        both = f"{x} x {self.pick(JOINS[:6])} {y} y on {self.condition()}"
        return self.pick(
            (
                f"select d as day, k, v from (select * rename ({self.pick('xy')}.day as d) from {both})",
                f"select day, k, v from (select * exclude ({self.pick('xy')}.day) from {both})",
                f"select day, k, v from (select columns('^day$') + 1, * from {x})",
                f"select day, k, v from (select unnest({{'day': day + 1}}), * from {x})",
                f"select * replace ({self.pick(('day + 1', 'day::date'))} as day) from {x}",
                f"select coalesce(d, e) as day, k, v from (select x.day as d, y.day as e, x.k, y.v from {both})",
                f"select day, k, v + n as v from {x}, range(2) t(n)",
                f"select day, 1 as k, v from (unpivot {x} on k, v into name n value v)",
                f"from {x} where day between $first_day and $last_day",
                f"select x.day, x.k, y.v from {both} where y.day >= $first_day",
            )
        )
