select delivery, member, line
from on_shared_days
anti join (from judged where not is_taken and day between $first_shared_day and $last_shared_day)
    using (delivery, source_row)
where list_contains($partly_replaced, delivery)

union all

select delivery, member, line
from judged
where is_taken and list_contains($partly_replaced, delivery) and day not between $first_shared_day and $last_shared_day
