select
    table_name,
    coalesce(strftime(month, '%Y-%m'), ''),
    concat_ws(' ', count(*), sum(hash(day, part, run_id, loaded_at))),
    sum(row_count),
    strftime(max(loaded_at), '%Y-%m-%d %H:%M')
from (select *, date_trunc('month', day) as month from meta.loads)
group by table_name, month
order by table_name, month
