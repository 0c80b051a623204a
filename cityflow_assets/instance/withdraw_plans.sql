delete from asset_check_executions where run_id = :run_id;

delete from event_logs
where run_id = :run_id and dagster_event_type in ('ASSET_MATERIALIZATION_PLANNED', 'ASSET_CHECK_EVALUATION_PLANNED');

-- An asset's page shows this run as its latest, and an asset without partitions takes its colour from it.
update asset_keys set last_run_id = (
    select run_id from event_logs
    where event_logs.asset_key = asset_keys.asset_key
        and dagster_event_type in ('ASSET_MATERIALIZATION', 'ASSET_MATERIALIZATION_PLANNED')
        and (asset_keys.wipe_timestamp is null or event_logs.timestamp > asset_keys.wipe_timestamp)
    order by id desc limit 1
)
where last_run_id = :run_id
