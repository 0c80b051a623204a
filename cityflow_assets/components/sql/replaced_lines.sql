select distinct delivery, member, line
from compared
anti join (from judged where not is_taken) using (delivery, source_row)
where list_contains($partly_replaced, delivery)
