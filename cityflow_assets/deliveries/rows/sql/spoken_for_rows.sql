-- The rows of the days that a correction speaks for. It takes the place of the earlier ones in its scopes, and of all
-- those in an earlier version of its file.
with offered as (select distinct scope from hashed where delivery = $new),

versions as (
    select distinct delivery
    from hashed
    where list_contains($namesakes::integer[], delivery)
        and (scope in (from offered) or not exists (from offered))
)

select *, delivery <> $new as is_taken
from hashed
where day between $first_day and $last_day
    and (not $has_scopes or scope in (from offered) or delivery in (from versions))
