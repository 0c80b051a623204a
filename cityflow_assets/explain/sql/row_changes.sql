-- Rows that are on both sides cancel out. Of the rest, an old and a new row with one identity are a changed row.
with differences as (
    select identity, sum(side) as surplus
    from hashed_rows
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
