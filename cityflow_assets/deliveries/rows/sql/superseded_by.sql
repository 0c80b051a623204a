-- Each row that was rejected for its key, with the next delivery that has the key. A row that gave way to one of
-- its own file is listed only if its key is none by today's rules, since validation finds the others again.
with numbers as (
    select unnest($names) as source_file, unnest($times) as landed_at, generate_subscripts($names, 1) as delivery
),

numbered as (from keyed join numbers using (source_file, landed_at)),

lost as (
    from numbered
    semi join (from rejected where reason in ('superseded', 'duplicate')) using (key_day, source_file, source_row)
)

select
    lost.delivery,
    lost.source_member as member,
    coalesce(lost.source_line, lost.source_row) as line,
    coalesce(min(later.delivery), lost.delivery) as replacer
from lost
left join numbered as later
    on later.key_day = lost.key_day and later.key_values = lost.key_values and later.delivery > lost.delivery
group by lost.delivery, lost.source_member, lost.source_line, lost.source_row, lost.has_whole_key
having min(later.delivery) is not null or not lost.has_whole_key
