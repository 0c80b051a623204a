-- Of each row as text, since DuckDB's hash of several columns hardly mixes them.
select count(*), sum(hash(row(*columns(*))::varchar)::hugeint) from digested
