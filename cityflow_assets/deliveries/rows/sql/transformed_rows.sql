-- Rows that the function returned, then those that it was not given or left out.
with every_row as (
    select returned.*, source_member, source_line from returned join given using (source_row)
    union all by name
    select * replace (coalesce(problem, 'dropped by the transform') as problem)
    from given
    anti join returned using (source_row)
)

select * replace (row_number() over (order by source_row) as source_row)
from every_row
