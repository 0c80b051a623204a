-- Joining row to row would not fit in memory, and a positional join runs on one thread. So zones come in blocks of rows.
select
    numbered_rows.*,
    pickup_zones[(source_row - 1) % $block_rows + 1] as pickup_zone,
    dropoff_zones[(source_row - 1) % $block_rows + 1] as dropoff_zone
from numbered_rows
left join zone_blocks on block = (source_row - 1) // $block_rows
