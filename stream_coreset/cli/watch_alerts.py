"""`watch --alerts`: prints the records of NAME.alerts."""

import asyncio
from contextlib import aclosing

from stream_coreset.cli import report
from stream_coreset.cli.output import print_json, print_note
from stream_coreset.cli.query_source import is_summary_file
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic
from stream_coreset.kafka.alerts import iterate_alerts
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.snapshot_reader import open_snapshot_reader
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.service.label.alert_windows import describe_missing_history


def print_alerts(connection: Connection, stream: str, limit: int | None, as_json: bool) -> None:
    """Print the stored alerts and then new ones, until `limit` have been printed."""
    if is_summary_file(stream):
        raise InvalidInput("--alerts needs a live stream: for a summary file, use `stream-coreset alerts`")
    asyncio.run(_print_alerts(connection, StreamNames(stream), limit, as_json))


async def _print_alerts(connection: Connection, names: StreamNames, limit: int | None, as_json: bool) -> None:
    async with open_snapshot_reader(connection, names) as reader:
        view = await reader.read_latest_view()
    if view.definition and (reason := describe_missing_history(view)):
        if not view.definition.settings.panes:
            raise InvalidInput(reason)
        print_note(reason)
    async with connection.open_admin_client() as admin:

        async def has_alerts_topic() -> bool:
            return bool(await describe_topic(admin, names.alerts))

        if not await has_alerts_topic():
            print_note(f"waiting for a label worker: start `stream-coreset label {names.stream}`")
            await poll_until(has_alerts_topic, 1)
    printed_count = 0
    async with aclosing(iterate_alerts(connection, names)) as alerts:
        async for alert in alerts:
            if as_json:
                print_json(alert)
            else:
                report.print_line(f"{alert.since} to {alert.until}  {alert.message}")
            if (printed_count := printed_count + 1) == limit:
                return
