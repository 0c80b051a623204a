-- Whether every date begins a month, whether every date begins a week, and whether they differ.
select bool_and(day = date_trunc('month', day)), bool_and(day = date_trunc('week', day)), min(day) < max(day)
from dates
where isfinite(day)
