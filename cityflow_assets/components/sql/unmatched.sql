-- The rows that the other side lacks. Equal rows are paired off in file order, with the likeliest delivery first.
select *, false as has_twin
from compared
anti join matches using (fingerprint)

union all

select compared.*, true
from compared
join matches using (fingerprint)
where new_copies <> earlier_copies
qualify row_number() over (
    partition by fingerprint, delivery = $new order by list_position($likeliest_first, delivery), source_row
) > least(new_copies, earlier_copies)
