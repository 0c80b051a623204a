select main_rows.*, _side_value
from main_rows
left join side_rows
    on $numbers[side_rows.file_index::integer + 1] = _delivery
    and side_rows.source_member is not distinct from main_rows.source_member
    and side_rows.source_line = main_rows.source_line
