select part::varchar, label::varchar, sum(number)::double
from shown
group by part, label
-- The page's JSON has no NaN or infinity.
having isfinite(sum(number)::double)
order by part, label
