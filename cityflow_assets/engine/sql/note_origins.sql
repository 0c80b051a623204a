create or replace temp table new_origins as
select
    {columns},
    cityflow_values is not null as cityflow_is_current,
    coalesce(cityflow_known_by, if(cityflow_values is not null, cityflow_arrived, [])) as cityflow_brought_by
from (select distinct {columns} from {rows} where {in_batch})
left join since on {day} is not distinct from cityflow_day
left join (select distinct row({columns}) as cityflow_values from staged_rows)
    on row({columns}) is not distinct from cityflow_values
left join (select row({columns}) as cityflow_known, min(cityflow_brought_by) as cityflow_known_by from {origins} group by 1)
    on row({columns}) is not distinct from cityflow_known;

delete from {origins} where {in_batch};

insert into {origins} by name (from new_origins);

drop table new_origins;

drop table staged_rows;

drop table since
