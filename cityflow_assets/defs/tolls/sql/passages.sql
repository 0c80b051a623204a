-- One row per row id, from its lines in all three files. A line without an id stands alone.
with lines as (
    select * replace (upper(vehicle_type) as vehicle_type), file_number * 10_000_000_000 + source_row as place
    from file_lines
),

passages as (
    select
        row_id,
        min(place) as place,
        arg_min(columns($value_columns), place),
        arg_min(source_member, place) as source_member,
        arg_min(source_line, place) as source_line,
        arg_min(source_member || ' line ' || source_line || ': ' || problem, place) as unreadable,
        [count_if(file_number = 1), count_if(file_number = 2), count_if(file_number = 3)]::bigint[] as lines_by_file,
        concat_ws(
            ', ',
            if(min(passed_at) <> max(passed_at), 'passed_at', null),
            if(min(vehicle_number) <> max(vehicle_number), 'vehicle_number', null),
            if(min(vehicle_type) <> max(vehicle_type), 'vehicle_type', null),
            if(min(axle_count) <> max(axle_count), 'axle_count', null),
            if(min(plaza_id) <> max(plaza_id), 'plaza_id', null),
            if(min(plaza_code) <> max(plaza_code), 'plaza_code', null),
            if(min(payment_code) <> max(payment_code), 'payment_code', null),
            if(min(vehicle_code) <> max(vehicle_code), 'vehicle_code', null)
        ) as disputed
    from lines
    group by row_id, if(row_id is null, lines.place, null)
),

judged as (
    select
        *,
        list_filter($file_names, lambda name, number: lines_by_file[number] = 0) as lacking,
        -- A passage that a file repeats gets a row for each copy, and the key then rejects all but one.
        unnest(range(list_max(lines_by_file))) as copy_number
    from passages
)

select
    *,
    row_number() over (order by place, copy_number) as source_row,
    case
        when unreadable is not null then unreadable
        when row_id is null then 'row_id is empty'
        when lacking <> [] then 'missing from ' || array_to_string(lacking, ' and ')
        when disputed <> '' then 'the files disagree on ' || disputed
    end as problem
from judged
