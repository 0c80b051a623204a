-- One row per row id, from its lines in all three files. A line without an id stands alone.
with lines as (
    select * replace (upper(vehicle_type) as vehicle_type), if(row_id is null, (file_number, source_row), null) as alone
    from file_lines
),

passages as (
    select
        row_id,
        arg_min(columns($value_columns), (file_number, source_row)),
        arg_min(source_member, (file_number, source_row)) as source_member,
        arg_min(source_line, (file_number, source_row)) as source_line,
        arg_min(source_member || ' line ' || source_line || ': ' || problem, (file_number, source_row)) as unreadable,
        list(file_number) as file_numbers,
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
        ) as disputed,
        alone
    from lines
    group by row_id, alone
),

judged as (
    select
        *,
        list_filter($file_names, lambda name, number: not list_contains(file_numbers, number)) as lacking,
        -- A passage that a file repeats gets a row for each copy, and the key then rejects all but one.
        list_max(list_transform([1, 2, 3], lambda n: len(list_filter(file_numbers, lambda m: m = n)))) as copies
    from passages
)

select
    *,
    row_number() over (order by row_id, alone) as source_row,
    case
        when unreadable is not null then unreadable
        when row_id is null then 'row_id is empty'
        when lacking <> [] then 'missing from ' || array_to_string(lacking, ' and ')
        when disputed <> '' then 'the files disagree on ' || disputed
    end as problem
from (select *, unnest(range(copies)) from judged)
