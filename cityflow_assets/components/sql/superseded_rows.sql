-- Rows whose key is also in a later export. Hashes find the few candidates sooner than sorting every row would.
with candidates as (
    select hash(key_day, key_values) as key_hash
    from keyed
    where list_contains($searched_days, key_day)
    group by key_hash
    having min(hash(source_file, source_member)) <> max(hash(source_file, source_member))
)

select source_file, source_row, 'superseded' as reason
from keyed
semi join candidates on key_hash = hash(key_day, key_values)
qualify rank() over (partition by key_day, key_values order by landed_at desc, source_file desc, source_member desc) > 1
