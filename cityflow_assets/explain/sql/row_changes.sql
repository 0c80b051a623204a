with hashes as materialized (
    select *, identity & 16383 as bucket from hashed_rows
),

-- Few buckets have a checksum that differs, and matching all rows takes five times as long.
suspects as (
    select bucket from hashes group by bucket having sum((hash(identity, content) >> 1)::bigint * side) != 0
),

-- Rows that are on both sides cancel out. Of the rest, an old and a new row with one identity are a changed row.
differences as (
    select identity, sum(side) as surplus
    from hashes
    semi join suspects using (bucket)
    group by identity, content
    having surplus != 0
),

identities as (
    select sum(greatest(surplus, 0)) as gained, sum(greatest(-surplus, 0)) as lost
    from differences
    group by identity
)

select
    coalesce(sum(gained - least(gained, lost)), 0) as added,
    coalesce(sum(lost - least(gained, lost)), 0) as removed,
    coalesce(sum(least(gained, lost)), 0) as changed
from identities
