-- The earlier rows that the new delivery does not repeat, and whether each is replaced anyway. See `Removal`.
select
    gone.*,
    is_whole
        or is_changed and (takes_changed or total_rows = 0)
        or is_on_other_day and id is not null and $ids_last
        or coalesce(day between from_day and $last_day, false) and (is_in_scope or is_in_other_scope and takes_rescoped)
        as is_taken
from gone
join removals using (delivery)
