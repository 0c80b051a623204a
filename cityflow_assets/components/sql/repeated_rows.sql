-- All but the last row of each key. Counting finds the few repeated keys sooner than sorting every row would.
with repeated as (
    select key_day, key_values from keyed group by all having count(*) > 1
)

select source_file, source_row, if(first(source_file) over latest = source_file, 'duplicate', 'superseded') as reason
from keyed
semi join repeated using (key_day, key_values)
window latest as (partition by key_day, key_values order by landed_at desc, source_file desc, source_row desc)
qualify row_number() over latest > 1
