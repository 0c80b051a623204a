-- All but the last row of each key. Hashes find the few candidates sooner than sorting every row would.
with candidates as (
    select hash(key_day, key_values) as key_hash from keyed group by key_hash having count(*) > 1
)

select source_file, source_row, if(first(source_file) over latest = source_file, 'duplicate', 'superseded') as reason
from keyed
semi join candidates on key_hash = hash(key_day, key_values)
window latest as (partition by key_day, key_values order by landed_at desc, source_file desc, source_row desc)
qualify row_number() over latest > 1
