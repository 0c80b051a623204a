-- Compares the new delivery with each earlier one. `Counts` explains the columns.
with offered as (
    select day, scope, total_rows as offered_rows, day not in (select day from unmatched) as is_unchanged_day
    from cells
    where delivery = $new
),

earlier as (
    select
        delivery,
        sum(row_count) as row_count,
        sum(total_rows) filter (offered_rows is not null) as shared,
        sum(without_id) filter (offered_rows is not null) as shared_without_id,
        sum(offered_rows) as offered,
        bool_or(is_unchanged_day) as has_unchanged_day,
        min(day) filter (offered_rows is not null) as first_shared_day,
        max(day) filter (scope in (select scope from offered)) as last_day_in_scope,
        max(last_row) as final_row,
        min(first_row) filter (day = $first_day) as opening_first_row,
        max(last_row) filter (day = $first_day) as opening_last_row,
        coalesce(min(first_row) filter (day > $first_day) < opening_first_row, false) as has_newest_first
    from cells
    left join offered using (day, scope)
    where delivery <> $new
    group by delivery
),

contested as (
    select day, scope, id from gone where is_changed group by all having min(delivery) <> max(delivery)
),

marked as (
    select
        gone.*,
        total_rows = 1 as is_readable,
        is_on_other_day and id is not null and $ids_last as is_moved,
        is_changed and (day, scope, id) not in (select (day, scope, id) from contested) as is_changed_here_only,
        day between first_shared_day and $last_day as is_on_covered_day,
        day = $first_day and is_shared and is_readable as is_opening
    from gone
    join earlier using (delivery)
),

differences as (
    select
        delivery,
        count(*) as gone,
        count_if(is_readable and is_shared) as gone_shared,
        count_if(is_readable and has_twin) as twins,
        count_if(is_readable and is_shared and id is null) as gone_without_id,
        count_if(is_readable and is_changed) as changed,
        count_if(is_readable and is_changed_here_only) as changed_here_only,
        count_if(not is_readable and is_changed) as mended,
        count_if(is_readable and is_shared and is_moved) as moved,
        count_if(is_readable and is_on_covered_day and is_in_scope and not (is_in_span or is_on_other_day)) as beyond_span,
        count_if(is_on_covered_day and not is_in_scope) as out_of_scope,
        count_if(is_on_covered_day and is_in_other_scope) as rescoped,
        count_if(is_readable and not (is_on_covered_day or is_moved)) as on_other_days,
        count_if(is_readable and not (is_on_covered_day or is_moved) and turns_up) as turning_up,
        min(source_row) as first_gone_row,
        max(source_row) as last_gone_row,
        count_if(is_opening) as opening_gone,
        count_if(is_opening and (is_moved or is_changed)) as opening_replaced,
        min(source_row) filter (is_opening) as opening_first_gone,
        max(source_row) filter (is_opening) as opening_last_gone
    from marked
    group by delivery
)

select
    delivery as number,
    row_count,
    shared,
    offered,
    first_shared_day,
    last_day_in_scope,
    shared - coalesce(gone_shared, 0) as repeated,
    shared_without_id - coalesce(gone_without_id, 0) as repeated_without_id,
    coalesce(columns(['gone', 'gone_without_id', 'twins', 'changed', 'changed_here_only', 'mended', 'moved', 'beyond_span']), 0),
    has_unchanged_day,
    coalesce(last_gone_row = final_row, false) as its_last_row_is_gone,
    coalesce(gone = final_row - first_gone_row + 1, false) as only_its_end_is_gone,
    coalesce(rescoped > 0 and rescoped = out_of_scope, false) as is_rescoped,
    coalesce(columns(['on_other_days', 'turning_up']), 0),
    if(
        opening_replaced = 0
            and ($uses_ids or $first_day not in (select day from fresh))
            and opening_gone = 1 + if(
                has_newest_first, opening_last_row - opening_first_gone, opening_last_gone - opening_first_row
            ),
        opening_gone,
        0
    ) as before_its_start
from earlier
left join differences using (delivery)
where shared is not null
order by list_position($likeliest_first, delivery)
