-- A file's rows, where those that give way to a greater version or a later row of their key have that as their problem.
with ranked as (
    select
        source_row,
        row_number() over latest > 1 as has_later_row,
        (key_version, source_member) is distinct from first((key_version, source_member)) over latest as is_superseded
    from keyed
    window latest as (partition by key_values order by key_version desc nulls last, source_member desc, source_row desc)
),

reasons as (
    select source_row as losing_row, if(is_superseded, 'superseded', 'duplicate') as losing_reason
    from ranked
    where if($spans_rows, is_superseded, has_later_row)
)

select file_rows.* replace (coalesce(problem, losing_reason) as problem)
from file_rows
left join reasons on losing_row = source_row
order by source_row
