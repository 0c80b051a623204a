select label
from labelled
group by label
order by abs(sum(number)) desc, label
limit $most
