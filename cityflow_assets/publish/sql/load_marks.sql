-- A text per table that changes with every load of it.
select table_name, concat_ws(' ', count(*), sum(hash(day, part, run_id, loaded_at)))
from meta.loads
group by table_name
