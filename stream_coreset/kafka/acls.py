"""The minimal ACLs for each role that uses a stream."""

from typing import NamedTuple

from stream_coreset.kafka.topics import StreamNames


class Acl(NamedTuple):
    """One grant. Read and Write imply Describe. `on_input` marks grants on the input's cluster."""

    role: str
    resource: str
    name: str
    operations: tuple[str, ...]
    prefixed: bool = False
    on_input: bool = False


def list_required_acls(
    topic: str, names: StreamNames, rejected: bool = True, requests: bool = True, labels: bool = True
) -> list[Acl]:
    """Return the ACLs for a stream whose topics already exist.

    The ingest role also covers `reset`, `erase`, `change`, `export` and `import`.
    """
    output_operations = ("Read", "Write", "DescribeConfigs")
    settings_operations = ("Describe", "DescribeConfigs")  # `erase` reports each topic's retention
    acls = [
        Acl("ingest", "topic", topic, ("Read",), on_input=True),
        Acl("ingest", "group", names.ingest_group, ("Read",), on_input=True),
        Acl("ingest", "group", names.format_cross_cluster_group(""), ("Read",), prefixed=True, on_input=True),
        Acl("ingest", "topic", names.state, output_operations),
        Acl("ingest", "topic", names.snapshots, output_operations),
        Acl("ingest", "transactional-id", names.transactional_prefix, ("Write",), prefixed=True),
        Acl("query", "topic", names.snapshots, ("Read",)),
        Acl("query", "topic", topic, ("Describe",), on_input=True),  # for lag while no ingest worker runs
        Acl("producer", "topic", topic, ("Write",), on_input=True),
        Acl("subscriber", "topic", names.snapshots, ("Read",)),
        Acl("subscriber", "topic", topic, ("Describe",), on_input=True),
    ]
    if rejected:
        acls.append(Acl("ingest", "topic", names.rejected, ("Write", "DescribeConfigs")))
    if requests:
        acls += [
            Acl("query", "topic", names.queries, ("Read", "DescribeConfigs")),
            Acl("query", "group", names.query_group, ("Read",)),
            Acl("query", "topic", names.replies, ("Write", "DescribeConfigs")),
            Acl("ingest", "topic", names.queries, settings_operations),
            Acl("ingest", "topic", names.replies, settings_operations),
            Acl("caller", "topic", names.queries, ("Write",)),
            Acl("caller", "topic", names.replies, ("Read",)),
        ]
    if labels:
        acls += [
            Acl("label", "topic", topic, ("Read",), on_input=True),
            Acl("label", "group", names.label_group, ("Read",), on_input=True),
            Acl("label", "group", names.label_prefix, ("Read",), prefixed=True, on_input=True),
            Acl("label", "topic", names.snapshots, ("Read",)),
            Acl("label", "topic", names.state, ("Read",)),  # for the hashes of erased rows
            *(Acl("label", "topic", spec.name, output_operations) for spec in names.list_label_topics(1)),
            Acl("label", "transactional-id", names.label_prefix, ("Write",), prefixed=True),
            Acl("ingest", "topic", names.models, output_operations),
            Acl("ingest", "topic", names.alerts, output_operations),
            Acl("ingest", "topic", names.labels, settings_operations),
            Acl("query", "topic", names.models, ("Read",)),
            Acl("subscriber", "topic", names.labels, ("Read",)),
            Acl("subscriber", "topic", names.alerts, ("Read",)),
        ]
    return sorted(acls, key=lambda acl: acl.role)
