select row_id, passed_at, vehicle_number, vehicle_type, axle_count, plaza_id, plaza_code, payment_code, vehicle_code
from validated.toll_passages
order by row_id, passed_at, plaza_id
