select sum(hash(source_row, pickup_datetime, dropoff_datetime, fare_amount))
from file_rows
where source_row <= $row_count
