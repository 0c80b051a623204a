-- The disputed rows that both the new delivery and the earlier ones have, and how often.
select fingerprint, count_if(delivery = $new) as new_copies, count(*) - new_copies as earlier_copies
from disputed
group by fingerprint
having new_copies > 0 and earlier_copies > 0
