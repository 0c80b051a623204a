-- A day's rows are dealt into buckets by their fingerprint. Where both sides agree on a bucket, all its rows are
-- repeated, so only the few other rows have to be paired off.
select hash(day, fingerprint % $buckets_a_day::ubigint) as bucket
from on_shared_days
group by bucket
having sum(if(delivery = $new, 1, -1) * (fingerprint >> 24)::bigint) <> 0 or 2 * count_if(delivery = $new) <> count(*)
