-- A row is known by its line, which stays the same when its file is read with other settings.
select unmarked.*, replaced.line is not null as _is_replaced
from unmarked
left join read_parquet($lists, hive_partitioning = false) as replaced
    on replaced.delivery = _delivery
    and replaced.member is not distinct from source_member
    and replaced.line = coalesce(source_line, source_row)
