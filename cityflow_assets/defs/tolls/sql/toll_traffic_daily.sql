select passage_date, plaza_id, vehicle_type, payment_code, count(*) as passage_count
from validated_toll_passages
group by all
