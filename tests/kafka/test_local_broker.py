import pytest

from stream_coreset.errors import NeedsOperator
from tests.support.brokers import require_local_kafka


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail.Exception), ("", pytest.skip.Exception)])
def test_with_no_broker_to_be_had_tests_fail_in_ci_and_skip_loudly_elsewhere(monkeypatch, ci, outcome):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="Java 17") as raised:
        require_local_kafka()
    assert raised.type is outcome


def test_a_broker_that_cannot_start_reports_the_cause(local_kafka, tmp_path):
    with pytest.raises(NeedsOperator, match=r"num\.partitions.*broker\.log"):
        local_kafka(tmp_path, properties={"num.partitions": "many"}).start()
