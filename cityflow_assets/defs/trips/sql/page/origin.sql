-- Whether any stored day came from a generated file, and whether any report is older than its day's raw rows.
select coalesce(bool_or(ends_with(raw.source, $mark)), false), coalesce(bool_or(report.loaded_at < raw.loaded_at), false)
from meta.loads as raw
left join meta.loads as report
    on report.table_name in ('reports.zone_daily', 'reports.payment_daily')
    and report.day = raw.day
    and report.part = raw.part
where raw.table_name = 'raw.trips' and (raw.row_count > 0 or report.row_count > 0)
