select part::varchar, label::varchar, sum(number)::double
from shown
group by part, label
having sum(number) is not null
order by part, label
