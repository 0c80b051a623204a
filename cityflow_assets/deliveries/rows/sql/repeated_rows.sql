-- All but the last row of each key in a file. Hashes find the few candidates sooner than sorting every row would.
with candidates as (
    select hash(key_day, key_values) as key_hash from keyed group by key_hash having count(*) > 1
)

select
    source_file,
    landed_at,
    source_row,
    if(first(source_member) over latest is not distinct from source_member, 'duplicate', 'superseded') as reason
from keyed
semi join candidates on key_hash = hash(key_day, key_values)
window latest as (partition by source_file, landed_at, key_day, key_values order by source_row desc)
qualify row_number() over latest > 1
