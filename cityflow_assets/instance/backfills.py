"""Makes one run of a backfill of assets, as the command line does. Dagster has no setting for it."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from dagster._core.asset_graph_view.asset_graph_view import AssetGraphView
from dagster._core.execution import asset_backfill
from dagster._core.storage.tags import ASSET_PARTITION_RANGE_END_TAG, ASSET_PARTITION_RANGE_START_TAG

_stock_iteration = asset_backfill.execute_asset_backfill_iteration_inner
_stock_subset_in_range = AssetGraphView.get_entity_subset_in_range


def backfill_in_one_run() -> None:
    asset_backfill.execute_asset_backfill_iteration_inner = _iteration  # type: ignore[assignment]
    AssetGraphView.get_entity_subset_in_range = _subset_in_range  # type: ignore[method-assign]


def _iteration(
    *,
    asset_backfill_data: asset_backfill.AssetBackfillData,
    asset_graph_view: AssetGraphView,
    run_config: Mapping[str, Any] | None,
    **others: Any,
) -> asset_backfill.AssetBackfillIterationResult:
    """Dagster would start a run for the lookups, then one for each stage that waits for them, then for the views."""
    result = _stock_iteration(
        asset_backfill_data=asset_backfill_data, asset_graph_view=asset_graph_view, run_config=run_config, **others
    )
    is_first = not asset_backfill_data.requested_runs_for_target_roots
    if is_first and (whole := _one_run(asset_backfill_data.target_subset, asset_graph_view.asset_graph, run_config)):
        return result._replace(run_requests=[whole], reserved_run_ids=result.reserved_run_ids[:1])
    return result


def _one_run(target: Any, graph: Any, run_config: Mapping[str, Any] | None) -> dg.RunRequest | None:
    """If the assets are of one code location, all take a range in a single run, and share one range."""
    keys = list(target.asset_keys)
    ranges = {
        (graph.get(key).partitions_def, span)
        for key, subset in target.partitions_subsets_by_asset_key.items()
        for span in subset.get_partition_key_ranges(graph.get(key).partitions_def) or [None]
    }
    single_run = all(graph.get(key).backfill_policy == dg.BackfillPolicy.single_run() for key in keys)
    if not (single_run and len(ranges) == 1 and len(graph.split_entity_keys_by_repository(set(keys))) == 1):
        return None
    ((_, span),) = ranges
    return span and dg.RunRequest(
        asset_selection=keys,
        asset_check_keys=list(graph.get_check_keys_for_assets(set(keys))),
        run_config=run_config,
        tags={ASSET_PARTITION_RANGE_START_TAG: span.start, ASSET_PARTITION_RANGE_END_TAG: span.end},
    )


def _subset_in_range(self: AssetGraphView, asset_key: dg.AssetKey, partition_key_range: dg.PartitionKeyRange) -> Any:
    """What a range run requests of an asset, or fails to make. Of one without partitions, that is all."""
    if self.asset_graph.get(asset_key).is_partitioned:
        return _stock_subset_in_range(self, asset_key, partition_key_range)
    return self.get_full_subset(key=asset_key)
