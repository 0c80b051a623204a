-- For the values that a staged row has copied from a source's rows, the deliveries in whose files they stand.
select cityflow_copy, list_distinct(flatten(list(names))) as cityflow_copied_from
from (select distinct * from copied_values semi join (select hash({copies}) as cityflow_copy from staged_rows) using (cityflow_copy))
join changes on source_file = file and filed_on between first_day and last_day
where pipeline in (select pipeline from meta.history where table_name = $copied_table)
group by cityflow_copy
