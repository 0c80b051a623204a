select *
from read_csv(
    $path,
    header = true,
    auto_detect = false,
    hive_partitioning = false,
    columns = {location_id: smallint, borough: varchar, zone: varchar, service_zone: varchar}
)
