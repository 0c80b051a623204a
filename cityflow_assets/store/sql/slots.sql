select $table_name as table_name, day, part
from unnest($days::date[]) as days(day), unnest($parts::varchar[]) as parts(part)
