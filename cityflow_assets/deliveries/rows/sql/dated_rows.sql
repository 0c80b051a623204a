-- Rows that go under their own day.
select file_rows.* exclude (file_index), placed.source_delivery, placed.source_file, placed.landed_at
from file_rows
join placed on placed.file_index = file_rows.file_index and placed.day = row_day
where placed.kind = 'dated_rows' and row_day between $first_placed and $last_placed
