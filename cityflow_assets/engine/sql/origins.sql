select
    {columns},
    cityflow_values is not null as cityflow_is_current,
    list_filter(case
        when len(cityflow_known_by) > 0 and not list_has_all(cityflow_taken_back, cityflow_known_by) then cityflow_known_by
        when cityflow_values is null then []
        when cityflow_known_by is not null or len(cityflow_arrived) = 0 then coalesce(cityflow_copied_from, [])
        -- Copied values tell one source's deliveries apart, and say nothing of a source that is only joined.
        when list_has_any(cityflow_arrived, cityflow_copied_from) then list_filter(
            cityflow_arrived,
            lambda cityflow_name: cityflow_name in cityflow_copied_from
                or split_part(cityflow_name, ' ', 1) != split_part(cityflow_copied_from[1], ' ', 1)
        )
        else cityflow_arrived
    end, lambda cityflow_name: cityflow_name not in cityflow_taken_back) as cityflow_brought_by
from (select distinct {columns} from {rows} where {in_batch})
left join since on {day} is not distinct from cityflow_day
left join (select distinct row({columns}) as cityflow_values from staged_rows)
    on row({columns}) is not distinct from cityflow_values
left join (select row({columns}) as cityflow_known, min(cityflow_brought_by) as cityflow_known_by from {origins} group by 1)
    on row({columns}) is not distinct from cityflow_known
left join deliveries_with_copy on hash({copies}) = cityflow_copy
