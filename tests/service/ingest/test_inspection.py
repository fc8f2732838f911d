import numpy as np
import pytest

from stream_coreset.cli.feature_options import FeatureArguments
from stream_coreset.cli.ingest_options import build_layout_request, parse_layout_options
from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.inspection import estimate_robust_scale, inspect_messages
from stream_coreset.service.ingest.layout_inference import infer_layout, parse_sample
from stream_coreset.service.ingest.resume import check_definition
from stream_coreset.settings import Settings
from stream_coreset.storage.snapshots import StreamDefinition
from tests.support.partition import ENCODERS, both_formats, build_messages


def generate_rides(count=300):
    random = np.random.default_rng(0)
    return [
        {
            "rideId": f"r{index}",
            "born": f"19{index % 90 + 10}-01-01",
            "ts": 1_700_000_000_000 + index,
            "flight": int(random.integers(1, 6000)),
            "city": "AB"[index % 2],
            "a.b": random.normal(),
            "stats": {"speed": random.normal(30, 2) if index % 50 else None},
        }
        for index in range(count)
    ]


def build_request(feature_options=None, raw_units=False, settings=None, **options):
    return build_layout_request(
        parse_layout_options(**options), FeatureArguments(feature_options, raw_units), settings
    )


def test_outliers_do_not_move_the_scale_and_a_rare_flag_has_one():
    numbers = np.random.default_rng(0).normal(50, 3, 4000)
    assert estimate_robust_scale(numbers) == pytest.approx(3, rel=0.05)
    numbers[:200] = 1e9
    assert estimate_robust_scale(numbers) == pytest.approx(3, rel=0.25)
    assert estimate_robust_scale(np.arange(1000) // 997 * 1.0) == 0.39
    assert estimate_robust_scale(np.ones(5)) == 0


@both_formats
def test_the_report_proposes_features_an_id_and_the_event_time(format):
    report = inspect_messages(build_messages([*generate_rides(), b"\xc1"], format))
    assert (report.unreadable, report.options) == (
        1,
        ["--format", format, "--id-field", "rideId", "--time-field", "ts"],
    )
    assert {field.name: field.use for field in report.fields} == {
        "rideId": "--id-field",
        "born": "left out: timestamp",
        "ts": "--time-field",
        "flight": "left out: id",
        "city": "used: categorical",
        "a.b": "used: numeric",
        "stats.speed": "used: numeric",
    }


def test_a_field_that_some_messages_lack_is_not_proposed_as_id_or_time():
    rides = generate_rides()
    rides[7] = {"city": "A", "a.b": 0.5}
    assert inspect_messages(build_messages(rides)).options == ["--format", "json"]


@pytest.mark.parametrize(
    ("value", "options"),
    [
        (ENCODERS["json"]({"n": 1, "doc": {"vector": [0.5] * 9}}), "json --fields doc.vector --dimensions 9"),
        (b"[[1, 2], [3, 4]]", "json --dimensions 2"),
        (b"\0\0\0\0\1[1, 2]", "json --dimensions 2"),
        (b"[[1, 200], [3, 400]]", "json --dimensions 2 --scale 0.78,78"),
        (ENCODERS["msgpack"]([1, 2, 3]), "msgpack --dimensions 3"),
        (pack_points(np.ones((2, 300))), "msgpack --dimensions 300"),
        (b'{"at": "2024-03-01"}', ""),
        (b'["text"]', ""),
    ],
    ids=range(8),
)
def test_each_form_of_message_gets_its_options(value, options):
    report = inspect_messages(build_messages([value] * 5))
    assert (" ".join(report.options[1:]), report.problem is None) == (options, bool(options))


@pytest.mark.parametrize(
    ("value", "hint"), [(b"1,2,3", "none of 1 messages"), (bytes(9), "--schema-registry")]
)
def test_messages_in_no_known_format_are_an_error(value, hint):
    with pytest.raises(InvalidInput, match=hint):
        inspect_messages(build_messages([value]))


def test_inference_uses_only_the_messages_that_where_keeps():
    records = [
        {"kind": "ride", "km": index / 7} if index % 2 else {"kind": "login", "tries": index % 5}
        for index in range(60)
    ]
    layout = infer_layout(build_request(where=["kind!=login"]), parse_sample(build_messages(records)))
    assert "tries" not in layout.schema.stored_types and "km" in layout.schema.stored_types


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_field": "ts", "time_unit": "s"}, "use --time-unit ms"),
        ({"feature_options": FeatureOptions(features=("price",))}, "unknown column 'price'"),
        ({"fill": ["city=0"]}, "--fill needs"),
        ({"raw_units": True}, "needs --fields"),
    ],
)
def test_options_that_do_not_fit_the_messages_are_an_error(options, message):
    with pytest.raises(InvalidInput, match=message):
        infer_layout(build_request(**options), parse_sample(build_messages(generate_rides(30))))


def test_named_fields_need_no_sample_but_inferred_ones_do():
    layout = infer_layout(build_request(fields="a,b", id_field="id", where=["kind=ride"]), parse_sample([]))
    assert layout.schema.stored_types == {"a": "number", "b": "number"}
    assert infer_layout(build_request(), parse_sample([])) is None
    assert infer_layout(build_request(fields="embedding"), parse_sample([])) is None


def test_longitude_may_come_first():
    request = build_request(fields="lon,lat", settings=Settings.from_arguments(2, metric="haversine"))
    assert request.resolve_without_topic().fields == ("lat", "lon")


def test_an_existing_stream_keeps_its_units_and_its_schema():
    def check_restart(stored, request):
        layouts = stored, request.resolve_without_topic() or request.resolve_from_stream(stored)
        settings = Settings.from_arguments(2)
        check_definition(
            *(StreamDefinition(topic="t", layout=x, settings=settings, seed=0) for x in layouts), "t"
        )

    raw = build_request(fields="a,b", format="json", raw_units=True).resolve_without_topic()
    inferred = infer_layout(build_request(), parse_sample(build_messages(generate_rides(30))))
    check_restart(raw, build_request(fields="a,b", format="json"))
    check_restart(inferred, build_request())
    with pytest.raises(NeedsOperator, match="--raw-units is True"):
        check_restart(raw, build_request(FeatureOptions(features=("a", "b"))))
    with pytest.raises(NeedsOperator, match=r"exclude_columns is \(\), not \('city',\)"):
        check_restart(inferred, build_request(FeatureOptions(exclude_columns=("city",))))
