-- The deliveries that have changed the sources on these days since a build, and those that were taken back.
with changes as (
    select pipeline || ' ' || delivery as name, read_as = 'mistake' as is_taken_back, together_with
    from meta.history
    where list_contains($sources, table_name)
        and delivery is not null
        and changed_at > $since
        and (
            len($days::date[]) = 0
            or first_day is null
            or (first_day <= list_max($days::date[]) and last_day >= list_min($days::date[]))
        )
)

select
    if(bool_or(together_with is not null), [], coalesce(list(distinct name) filter (not is_taken_back), [])),
    coalesce(list(distinct name) filter (is_taken_back), [])
from changes
