select main_rows.*, side_value
from main_rows
left join side_rows
    on $numbers[side_rows.file_index::integer + 1] = source_delivery
    and side_rows.source_member is not distinct from main_rows.source_member
    and side_rows.source_line = main_rows.source_line
