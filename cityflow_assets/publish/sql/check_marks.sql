select
    table_name,
    coalesce(strftime(month, '%Y-%m'), ''),
    -- A failed download is forgotten after some days, so its month is looked at again each day.
    concat_ws(' ', count(*), max(checked_at), if(bool_or(check_name = 'downloaded' and not passed), current_date, null)),
    count(*)
from (select *, date_trunc('month', day) as month from meta.check_results)
group by table_name, month
order by table_name, month
