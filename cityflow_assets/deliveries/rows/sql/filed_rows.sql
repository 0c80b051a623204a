-- Rows with no day of their own among the partitions. They go under their file's day, to be kept or rejected there.
select
    file_rows.* exclude (file_index) replace (
        placed.day as row_day,
        coalesce(problem, row_day || $outside, complaint) as problem
    ),
    placed.source_delivery,
    placed.source_file,
    placed.landed_at
from file_rows
join placed on placed.file_index = file_rows.file_index and placed.member is not distinct from source_member
where placed.kind = 'filed_rows' and (row_day between $first_partition and $last_partition) is not true
