-- The rows that the other side lacks. Equal rows are paired off in file order, with the likeliest delivery first.
select *, false as has_twin from hashed where day not between $first_shared_day and $last_shared_day

union all

select *, false
from disputed
anti join matches using (fingerprint)

union all

select disputed.*, true
from disputed
join matches using (fingerprint)
where new_copies <> earlier_copies
qualify row_number() over (
    partition by fingerprint, delivery = $new order by list_position($likeliest_first, delivery), source_row
) > least(new_copies, earlier_copies)
