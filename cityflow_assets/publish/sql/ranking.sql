-- The labels with the largest sums, for each part and for all parts together.
select coalesce(part::varchar, 'all') as choice, label::varchar, sum(number)::double
from shown
group by label, rollup (part)
having sum(number) is not null
qualify row_number() over (partition by part order by sum(number) desc, label) <= $most
order by part, sum(number) desc, label
