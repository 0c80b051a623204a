-- A row with no day of its own among the partitions goes under its file's day, to be kept or rejected there.
with placed as (
    select *, not $has_undated_rows or _day between $first_partition and $last_partition as _has_own_day
    from file_rows
    join places on _place_index = file_index and _place_member is not distinct from source_member
    -- This lets DuckDB pass over the other days of a file.
    where $has_undated_rows or _day between $first_read and $last_read
),

filed as (
    select * replace (
        if(_has_own_day, _day, _place_day) as _day,
        if(_has_own_day, problem, coalesce(problem, _day || $outside, _place_complaint)) as problem
    )
    from placed
)

from filed where _day between $first_read and $last_read and _day = coalesce(_place_only_day, _day)
