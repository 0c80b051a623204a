set variable rewritten_spans = map($names::text[], $spans::struct(first_day date, last_day date, parts text[])[])
