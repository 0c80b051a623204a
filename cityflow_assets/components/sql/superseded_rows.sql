-- Rows whose key is also in a later export. Most days have one export, and need no search.
with contested_days as (
    select key_day from exports group by key_day having count(*) > 1
)

select source_file, source_row, 'superseded' as reason
from keyed
semi join contested_days using (key_day)
qualify rank() over (partition by key_day, key_values order by landed_at desc, source_file desc, source_member desc) > 1
