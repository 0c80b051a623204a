with sums as (
    select
        row_key,
        arg_max(label, side) as label,
        coalesce(sum(figure) filter (side < 0), 0) as old_sum,
        coalesce(sum(figure) filter (side > 0), 0) as new_sum
    from keyed_rows
    group by row_key
)

select *
from sums
-- Sums of floating-point numbers differ in their last digits from one scan to the next.
where if($is_exact, new_sum != old_sum, abs(new_sum - old_sum) > abs(old_sum) * 1e-9)
    and isfinite((new_sum - old_sum)::double)
order by abs(new_sum - old_sum) desc, row_key
limit $most
