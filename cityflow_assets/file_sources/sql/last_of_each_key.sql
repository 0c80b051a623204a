-- A file's rows, where those that give way to a later row of their key have that as their problem.
with ranked as (
    select
        source_row,
        row_number() over latest > 1 as has_later_row,
        if($spans_rows, max(source_member) over same_key, first(source_member) over latest)
            is distinct from source_member as is_in_other_member
    from keyed
    window same_key as (partition by key_values), latest as (partition by key_values order by source_row desc)
),

reasons as (
    select source_row as losing_row, if(is_in_other_member, 'superseded', 'duplicate') as losing_reason
    from ranked
    where if($spans_rows, is_in_other_member, has_later_row)
)

select file_rows.* replace (coalesce(problem, losing_reason) as problem)
from file_rows
left join reasons on losing_row = source_row
order by source_row
