"""Small definitions that give the instance something to record."""

import dagster as dg

DAYS = dg.DailyPartitionsDefinition(start_date="2009-01-01", timezone="America/New_York")
SINGLE_RUN = dg.BackfillPolicy.single_run()


@dg.asset(backfill_policy=SINGLE_RUN)
def lookup() -> None:
    pass


@dg.asset(
    deps=[lookup],
    partitions_def=DAYS,
    backfill_policy=SINGLE_RUN,
    check_specs=[dg.AssetCheckSpec(name, asset="first") for name in ("good", "bad")],
)
def first(context):
    context.log.info("Grüße")
    context.log_event(dg.AssetObservation("lookup", tags={"dagster/data_version": "seen"}))
    for day in context.partition_keys:
        context.add_asset_metadata({"rows": int(day[-2:])}, partition_key=day)
    yield dg.MaterializeResult(
        check_results=[dg.AssetCheckResult(check_name=name, passed=name == "good") for name in ("good", "bad")]
    )


@dg.asset(deps=[first], partitions_def=DAYS, backfill_policy=SINGLE_RUN)
def second(context) -> None:
    if "2024-03-13" in context.partition_keys:
        raise dg.Failure("Unlucky day.")


defs = dg.Definitions(assets=[lookup, first, second], executor=dg.in_process_executor)


def backfill(instance, first_day, last_day):
    tags = {"dagster/asset_partition_range_start": first_day, "dagster/asset_partition_range_end": last_day}
    return dg.materialize([lookup, first, second], instance=instance, tags=tags, raise_on_error=False)
