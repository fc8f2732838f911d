"""The duties of the worker that owns partition 0: publishing models and alerts.

Each write fences other writers and then reads the topic's last record, so two leaders duplicate nothing.
"""

import asyncio
import math
import time
from collections.abc import Callable

import msgspec

from stream_coreset.errors import InvalidInput, NeedsOperator, Unavailable
from stream_coreset.kafka.alerts import read_stored_alerts
from stream_coreset.kafka.label_writer import open_label_writer
from stream_coreset.kafka.models import read_model
from stream_coreset.kafka.snapshot_reader import follow_snapshots, open_snapshot_reader
from stream_coreset.periods import format_instant, parse_instant
from stream_coreset.service.label.alert_windows import (
    describe_missing_history,
    find_closed_time,
    find_next_window,
    judge_window,
    select_alert_tier,
)
from stream_coreset.service.label.model_fitting import (
    find_refresh_reason,
    fit_model,
    is_outdated,
    is_pinned_to,
)
from stream_coreset.service.query.view import View
from stream_coreset.storage.alerts import AlertRecord, decode_alert
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.models import StoredModel, build_model_records
from stream_coreset.workers.ingest.context import create_retry_policy
from stream_coreset.workers.label.context import LabelContext, LabelOptions, log
from stream_coreset.workers.tasks import run_until_stopped

_CHECK_SECONDS = 0.25
# A first model waits this long at most for ingest to read a backlog, which it would otherwise not reflect.
_MAX_BACKLOG_WAIT_SECONDS = 30
# A window stays closed this long before it is judged, so that all partitions' snapshots arrive.
_SETTLE_SECONDS = 3


async def apply_pin_options(options: LabelOptions) -> None:
    """Publish the version that --solution or --unpin asks for, unless it is already current."""
    async with open_snapshot_reader(options.connection, options.names) as reader:
        view = await reader.read_latest_view()
        while not _has_rows(view):
            view = await reader.poll_newer_view(view)

    def fit_if_needed(current: StoredModel | None) -> StoredModel | None:
        if options.pin is not None:
            return None if is_pinned_to(current, options.pin, view) else fit_model(view, current, options.pin)
        return fit_model(view, current, unpin=True) if current and current.header.pinned else None

    await _publish_model(options, fit_if_needed, "of --unpin" if options.unpin else "of --solution")


def _has_rows(view: View) -> bool:
    return view.count > 0 and not view.missing and view.select().count > 0


async def _publish_model(
    options: LabelOptions, fit_successor: Callable[[StoredModel | None], StoredModel | None], reason: str
) -> None:
    async with open_label_writer(options.connection, options.names, "models") as writer:
        current = await read_model(options.connection, options.names)
        if (model := await asyncio.to_thread(fit_successor, current)) is None:
            return
        # Earlier versions may derive from rows that have been erased since.
        was_erased = current is not None and current.header.erasure_time != model.header.erasure_time
        records = build_model_records(model, current.header if current else None, was_erased)
        await writer.write_records(options.names.models, records)
    log.info(
        "published model_version %d, because %s", current.header.model_version + 1 if current else 1, reason
    )


class Leader:
    def __init__(self, context: LabelContext) -> None:
        self._context, self._options = context, context.options
        self._view: View | None = None
        self._last_note: str | None = None

    async def run(self) -> None:
        options = self._options
        jobs = [self._refresh_models, *([self._publish_alerts] if options.alerts else [])]
        await run_until_stopped(
            asyncio.Event(),
            create_retry_policy()(follow_snapshots, options.connection, options.names, self._set_view),
            *(create_retry_policy()(job) for job in jobs),
        )

    async def _set_view(self, view: View) -> None:
        self._view = view

    async def _wait_for_rows(self) -> View:
        await asyncio.sleep(_CHECK_SECONDS)
        while (view := self._view) is None or not _has_rows(view):  # noqa: ASYNC110
            await asyncio.sleep(_CHECK_SECONDS)
        return view

    async def _refresh_models(self) -> None:
        checked_view, checked_at, backlog_deadline = None, -math.inf, math.inf
        while True:
            view, now = await self._wait_for_rows(), time.monotonic()
            model = self._context.stored_model
            if is_outdated(model, view):
                backlog_deadline = min(backlog_deadline, now + _MAX_BACKLOG_WAIT_SECONDS)
                read_count = sum(manifest.progress.offset for manifest in view.manifests)
                if (
                    self._context.model is None
                    and (view.lag or 0) > read_count / 4
                    and now < backlog_deadline
                ):
                    continue
            elif view is checked_view or now < checked_at + self._options.refresh_interval:
                continue
            checked_view, checked_at, backlog_deadline = view, now, math.inf
            try:
                if reason := await asyncio.to_thread(find_refresh_reason, model, view):
                    await _publish_model(self._options, self._fit_if_needed, reason)
            except (InvalidInput, Unavailable) as error:
                if model and model.header.pinned and isinstance(error, InvalidInput):
                    raise NeedsOperator(
                        f"the pinned solution no longer fits the stream ({error}): use --solution or --unpin"
                    ) from None
                log.error("cannot fit a model: %s", error)
                await asyncio.sleep(self._options.refresh_interval)

    def _fit_if_needed(self, current: StoredModel | None) -> StoredModel | None:
        view = self._view  # A reset or an erasure may have arrived since the check.
        is_needed = view is not None and _has_rows(view) and find_refresh_reason(current, view)
        return fit_model(view, current) if view and is_needed else None

    async def _publish_alerts(self) -> None:
        context = self._context
        previous_closed_time = None
        while True:
            view = await self._wait_for_rows()
            tier = select_alert_tier(view.require_definition().settings, self._options.alert_window)
            if self._options.alert_window is None:
                self._log_note(describe_missing_history(view))
            closed_time = find_closed_time(view, tier, time.time()) if tier else None
            if tier and closed_time is not None and previous_closed_time is not None:
                settled_time = min(closed_time, previous_closed_time)
                if context.judged_until is None:
                    is_from_start = context.first_new_partition == 0
                    context.judged_until = 0.0 if is_from_start else tier.floor_to_pane(settled_time - 1)
                # After a reset, the stream may be rebuilt from earlier times.
                context.judged_until = min(context.judged_until, tier.get_pane_end(view.newest or 0))
                while window := find_next_window(view, tier, context.judged_until, settled_time):
                    await self._judge_window(view, *window)
                    context.judged_until = window[1]
            previous_closed_time = closed_time
            await asyncio.sleep(_SETTLE_SECONDS)

    async def _judge_window(self, view: View, since: float, until: float) -> None:
        metrics = self._context.metrics
        try:
            alerts, skip_reason = await asyncio.to_thread(judge_window, view, since, until)
        except (InvalidInput, Unavailable) as error:
            alerts, skip_reason = [], str(error)
        if self._view and self._view.last_erasure_time != view.last_erasure_time:
            await self._judge_window(self._view, since, until)
            return
        if skip_reason:
            log.info("no alerts for the window from %s: %s", format_instant(since), skip_reason)
        if alerts and await self._write_alerts(alerts, since):
            for alert in alerts:
                metrics.alerts.labels(alert.kind).inc()
                log.warning("alert for %s to %s: %r", alert.since, alert.until, alert.message)
        metrics.alert_windows.labels("skipped" if skip_reason else "judged").inc()

    async def _write_alerts(self, alerts: list[AlertRecord], since: float) -> bool:
        """Return False, and write nothing, if the topic already covers the window that starts at `since`."""
        connection, names = self._options.connection, self._options.names
        async with open_label_writer(connection, names, "alerts") as writer:
            # The last record can be the tombstone of an erased alert.
            stored = map(decode_alert, (await read_stored_alerts(connection, names)).values())
            if any(parse_instant("until", alert.until, 0) > since for alert in stored):
                return False
            records = [KeyedRecord(alert.id.encode(), msgspec.json.encode(alert)) for alert in alerts]
            await writer.write_records(names.alerts, records)
        return True

    def _log_note(self, note: str | None) -> None:
        if note and note != self._last_note:
            log.info("%s", note)
        self._last_note = note
