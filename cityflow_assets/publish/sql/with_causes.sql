-- The reason "amount: 'abc' is not a number" has the cause "amount is not a number" and the value 'abc'.
with parts as (
    select
        *,
        regexp_extract(
            reason::varchar,
            '(?s)^(?:[^''"]* line \d+: )?(?:(\w+): )?([''"].*[''"]|\d+-\d\d-\d\d) (is not .*)',
            ['subject', 'value', 'complaint']
        ) as reason_part
    from reasoned_rows
)

select
    * exclude (reason_part),
    case
        when reason_part.value = '' then reason::varchar
        when reason_part.subject = '' then 'the date ' || reason_part.complaint
        else reason_part.subject || ' ' || reason_part.complaint
    end as cause,
    nullif(reason_part.value, '') as value
from parts
