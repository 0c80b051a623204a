select unnest(from_json_strict($rows, $shape), recursive := true)
