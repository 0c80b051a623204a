from on_shared_days semi join differing_buckets on bucket = hash(day, fingerprint % $buckets_a_day::ubigint)
