-- A row with no day of its own among the partitions goes under its file's day, to be kept or rejected there.
with placed as (
    select *, not $has_undated_rows or row_day between $first_partition and $last_partition as has_own_day
    from file_rows
    join places on place_index = file_index and place_member is not distinct from source_member
    -- This lets DuckDB pass over the other days of a file.
    where $has_undated_rows or row_day between $first_read and $last_read
),

filed as (
    select * replace (
        if(has_own_day, row_day, place_day) as row_day,
        if(has_own_day, problem, coalesce(problem, row_day || $outside, place_complaint)) as problem
    )
    from placed
)

from filed where row_day between $first_read and $last_read and row_day = coalesce(place_only_day, row_day)
