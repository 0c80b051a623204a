create or replace temp table new_origins as
select
    {columns},
    staged_values is not null as cityflow_is_current,
    if(known_values is null and staged_values is not null, $delivery::varchar, known_delivery) as cityflow_brought_by
from (select distinct {columns} from {rows} where {in_batch})
left join (select distinct row({columns}) as staged_values from staged_rows)
    on row({columns}) is not distinct from staged_values
left join (select row({columns}) as known_values, min(cityflow_brought_by) as known_delivery from {origins} group by 1)
    on row({columns}) is not distinct from known_values;

delete from {origins} where {in_batch};

insert into {origins} by name (from new_origins);

drop table new_origins
