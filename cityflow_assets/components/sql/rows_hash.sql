select coalesce(sum(if($is_dated, fingerprint, hash(scope, id, value))), 0) from hashed
