select lower(table_name), any_value(settings)
from meta.loads
where code = '' or source = $written_in_python
group by all
order by all
