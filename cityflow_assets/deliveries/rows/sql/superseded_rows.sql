-- Rows whose key is also in a later member of their file. Hashes find the few candidates sooner than sorting would.
with candidates as (
    select hash(key_day, key_values) as key_hash
    from keyed
    where list_contains($searched_days, key_day)
    group by key_hash
    having min(hash(source_member)) <> max(hash(source_member))
)

select source_file, landed_at, source_row, 'superseded' as reason
from keyed
semi join candidates on key_hash = hash(key_day, key_values)
qualify rank() over (partition by source_file, landed_at, key_day, key_values order by source_member desc) > 1
