-- Rejected rows by cause. A reason may quote a value, as in "amount: 'abc' is not a number"; its cause does not.
with parts as (
    select
        *,
        regexp_extract(
            reason,
            '(?s)^(?:.*? line \d+: )?(?:(\w+): )?([''"].*[''"]|\d+-\d\d-\d\d) (is not .*)$',
            ['subject', 'value', 'complaint']
        ) as part
    from reasons
),

causes as (
    select
        if(part.value = '', reason, concat_ws(' ', coalesce(nullif(part.subject, ''), 'the date'), part.complaint)) as cause,
        sum(row_count) as row_count,
        arg_min(place, position) as place,
        arg_min(part.value, position, 3) filter (part.value <> '') as examples
    from parts
    group by cause
)

select cause, row_count, place, examples
from causes
order by starts_with(cause, $not_counted), row_count desc, cause
