-- All but the greatest version of each key in a file. Of equal versions the last row stays, or all of the last member.
select source_file, landed_at, source_row, 'superseded' as reason
from keyed
qualify rank() over (
    partition by source_file, landed_at, key_day, key_values
    order by key_version desc nulls last, source_member desc, if($spans_rows, 0, source_row) desc
) > 1
