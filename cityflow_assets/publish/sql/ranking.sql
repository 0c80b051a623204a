-- The labels with the largest sums, for each part and for all parts together.
select coalesce(part::varchar, 'all') as choice, label::varchar, sum(number)::double
from shown
group by label, rollup (part)
-- The page's JSON has no NaN or infinity.
having isfinite(sum(number)::double)
qualify row_number() over (partition by part order by sum(number) desc, label) <= $most
order by part, sum(number) desc, label
