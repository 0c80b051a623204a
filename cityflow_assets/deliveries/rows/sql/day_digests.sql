-- A digest of each day's values: of all its files together, and of each.
select day, list(digest) as digests
from (
    select day, count(*) || ' ' || sum(row_hash) as digest
    from hashed_rows
    group by grouping sets ((day), (day, source_file))
)
group by day
