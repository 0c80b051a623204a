-- Whether rows without ids may match by chance: they are in another order, and either there are few different values,
-- as on a short price list, or rows would be lost.
with marked as (
    select *, min(delivery) over same_row <> max(delivery) over same_row as is_common
    from on_shared_days
    semi join (select day, scope from cells where delivery = $new) using (day, scope)
    where delivery in ($earlier, $new) and day <= $last_sampled_day
    window same_row as (partition by fingerprint)
),

-- Positions are counted twice: among all rows, which an edit does not shift, and among the rows that both files have,
-- which a removed or inserted row does not shift.
numbered as (
    select
        delivery,
        fingerprint,
        only_common,
        from_end,
        row_number() over (
            partition by delivery, day, scope, only_common, from_end order by if(from_end, -source_row, source_row)
        ) as place
    from marked, unnest([false, true]) as rows_counted(only_common), unnest([false, true]) as direction(from_end)
    where is_common or not only_common
),

out_of_step as (
    select count(*) as row_count, count(*) - count(offered.place) as misplaced
    from (from numbered where delivery = $earlier) as earlier
    left join (from numbered where delivery = $new) as offered using (fingerprint, only_common, from_end, place)
    group by only_common, from_end
)

select ($loses_rows or 2 * count(distinct fingerprint) <= count(*))
    and (select bool_and(misplaced > 1 + row_count // 20) from out_of_step)
from marked
where delivery = $earlier
