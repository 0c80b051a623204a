-- What a whole build, or one by another column, has left on days that the ledger does not have.
select day
from model_rows
where (day in (select day from meta.loads where table_name = $table_name)) is not true
limit 1
