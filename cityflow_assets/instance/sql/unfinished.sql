-- Runs that wait for a place in the queue or hold one, and backfills that the daemon has to move on.
select run_id, status = 'QUEUED' from runs where status in ('QUEUED', 'STARTING', 'STARTED', 'CANCELING')
union all
select key, status from bulk_actions where status in ('REQUESTED', 'CANCELING', 'FAILING')
