-- A few of TLC's zones share a name.
select
    location_id::varchar,
    case
        when location_id = 264 then 'Unknown zone'
        when count(*) over (partition by zone) > 1 then zone || ' (' || location_id || ')'
        else zone
    end
from raw.zones
where zone is not null
order by location_id
