-- As many copies of each row as the table lacks. From unchanged inputs, only the clock could give other rows.
select * exclude (cityflow_copy)
from (select *, row_number() over (partition by {columns}) as cityflow_copy from staged_rows)
semi join since on {day} is not distinct from cityflow_day and not cityflow_is_unchanged
anti join (select row({columns}) as cityflow_values, count(*) as cityflow_copies from {rows} where {in_batch} group by 1)
    on row({columns}) is not distinct from cityflow_values and cityflow_copy <= cityflow_copies
