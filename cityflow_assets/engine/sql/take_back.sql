-- Those of these rows that the SELECT still returns are added again.
create or replace temp table dropped_rows as
select rowid as origin, row({columns}) as row_values
from {origins}
where {in_batch}
    and (list_contains($taken_back::varchar[], cityflow_brought_by) or ($drops_current and cityflow_is_current));

delete from {rows} where rowid in (
    select rowid from {rows} semi join dropped_rows on row({columns}) is not distinct from row_values
);

delete from {origins} where rowid in (select origin from dropped_rows);

drop table dropped_rows
