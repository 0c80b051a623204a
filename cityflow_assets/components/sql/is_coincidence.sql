-- Whether rows without ids may match by chance. Those that both have are then in another order, and either there are
-- few different values, as on a short price list, or rows would be lost.
with common as (
    select fingerprint from on_shared_days where delivery in ($earlier, $new) group by 1 having min(delivery) <> max(delivery)
),

numbered as (
    select
        delivery,
        day,
        scope,
        value,
        row_number() over (partition by delivery, day, scope order by source_row) as from_start,
        row_number() over (partition by delivery, day, scope order by source_row desc) as from_end
    from on_shared_days
    semi join common using (fingerprint)
    where delivery in ($earlier, $new)
),

earlier as (from numbered where delivery = $earlier),

offered as (from numbered where delivery = $new)

select
    ($loses_rows or 2 * count(distinct (day, scope, value)) <= count(*))
    and least(
        count_if((day, scope, value, from_start) not in (select (day, scope, value, from_start) from offered)),
        count_if((day, scope, value, from_end) not in (select (day, scope, value, from_end) from offered))
    ) > 1 + count(*) // 20
from earlier
