"""`stream_coreset.spark` on real Spark. Run by `make test-spark`."""

import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_coreset as sc
from tests.support import reference

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

ROW_COUNT = 60_000
START = 1_700_002_800


@contextmanager
def start_spark(master, directory):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("SPARK_LOCAL_IP", "127.0.0.1"), ("PYSPARK_PYTHON", sys.executable)):
            patch.setenv(name, value)
        config = {
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.session.timeZone": "America/New_York",
            "spark.sql.warehouse.dir": str(directory),
        }
        with SparkSession.builder.master(master).config(map=config).getOrCreate() as session:
            yield session


@pytest.fixture(scope="class")
def spark(tmp_path_factory):
    with start_spark("local[2,2]", tmp_path_factory.mktemp("spark")) as session:  # 2 cores, 2 attempts
        yield session


@pytest.fixture(scope="module")
def api():
    import stream_coreset.spark

    return stream_coreset.spark


def generate_customers():
    """Return a mixed table with nulls and an id, and each row's planted segment."""
    rng = np.random.default_rng(0)
    segments = rng.integers(3, size=ROW_COUNT)
    table = pd.DataFrame(
        {
            "id": np.arange(ROW_COUNT),
            "spend": 1000 * segments + rng.normal(0, 80, ROW_COUNT),
            "visits": pd.array(5 * (segments == 1) + rng.integers(2, size=ROW_COUNT), "Int64"),
            "plan": np.take(["free", "plus", "pro"], segments),
        }
    )
    table.loc[::50, "visits"] = None
    return table, segments


def check_customers(api, dataframe, table, segments):
    stream = api.summarize_dataframe(dataframe, 3, id_column="id", seed=0)
    assert [feature.name for feature in stream.schema.features] == ["spend", "visits", "plan"]
    coreset = sc.loads(sc.dumps(stream)).coreset()
    assert (coreset.count, coreset.weights.sum()) == (ROW_COUNT, pytest.approx(ROW_COUNT))
    assert coreset.records["spend"].to_list() == table["spend"][coreset.ids].tolist()
    solution = coreset.solve(seed=0)
    labelled = api.assign_clusters(dataframe, solution).toPandas().sort_values("id")
    clusters, distances = solution.assign(table)
    assert list(labelled.columns) == [*dataframe.columns, "cluster", "distance"]
    assert labelled["cluster"].tolist() == clusters.tolist()
    assert labelled["distance"].to_numpy() == pytest.approx(distances)
    assert adjusted_rand_score(segments, clusters) > 0.99


class TestLocal:
    def test_a_mixed_table_is_summarised_and_labelled_by_column_name(self, api, spark):
        table, segments = generate_customers()
        dataframe = spark.createDataFrame(table).repartition(3).selectExpr("*", "map('a', id) AS tags")
        check_customers(api, dataframe, table, segments)

    def test_a_text_column_that_is_null_in_the_first_rows_is_a_feature(self, api, spark):
        plans = "IF(id < 5500, NULL, IF(id % 2 = 0, 'free', 'pro')) AS plan"
        dataframe = spark.range(0, 6_000, numPartitions=1).selectExpr("sin(id) AS spend", plans)
        schema = api.summarize_dataframe(dataframe, 2).schema
        assert [feature.name for feature in schema.features] == ["spend", "plan"]

    def test_a_tree_of_merges_is_accurate_repeatable_and_numbers_rows_in_order(self, api, spark):
        points = reference.generate_blobs(ROW_COUNT) + np.linspace(0, 20, ROW_COUNT)[:, None]
        rows = spark.createDataFrame(pd.DataFrame(points, columns=list("abcd")).reset_index())
        dataframe = rows.repartitionByRange(20, "index").sortWithinPartitions("index").drop("index").cache()
        first, second = (api.summarize_dataframe(dataframe, 5, features=None, seed=0) for _ in range(2))
        coreset = first.coreset()
        assert sc.dumps(first) == sc.dumps(second)
        assert (coreset.count, coreset.sums) == (ROW_COUNT, pytest.approx(points.sum(axis=0)))
        np.testing.assert_array_equal(coreset.points, points[coreset.ids])
        assert reference.compute_worst_error(coreset, points, reference.sample_center_sets(points, 5)) < 0.015

    def test_a_retried_task_is_counted_once(self, api, spark, tmp_path):
        def fail_first_attempt(batches):
            from pyspark import TaskContext

            context = TaskContext.get()
            for index, batch in enumerate(batches):
                if index == 2 and context.partitionId() == 1 and context.attemptNumber() == 0:
                    (tmp_path / "failed").touch()
                    raise OSError("simulated executor failure")
                yield batch

        dataframe = spark.range(0, 100_000, numPartitions=2).selectExpr("double(id) AS x")
        stream = api.summarize_dataframe(
            dataframe.mapInArrow(fail_first_attempt, "x double"), 2, features=None
        )
        assert (tmp_path / "failed").exists()
        assert (stream.count, stream.sums.tolist()) == (100_000, [sum(range(100_000))])

    @pytest.mark.parametrize("features", ["auto", None])
    def test_dense_and_sparse_ml_vectors_keep_their_units(self, api, spark, features):
        from pyspark.ml.linalg import Vectors

        vectors = [Vectors.dense(0, 0, 1), Vectors.sparse(3, {2: 3}), Vectors.dense(100, 50, 0)]
        dataframe = spark.createDataFrame([(vector,) for vector in vectors], ["embedding"])
        solution = api.summarize_dataframe(dataframe, 2, features=features).coreset().solve()
        assert sorted(solution.centers.tolist()) == [[0, 0, 2], [100, 50, 0]]
        labelled = api.assign_clusters(dataframe, solution).collect()
        assert [(row.embedding, row.distance) for row in labelled] == list(
            zip(vectors, [1, 1, 0], strict=True)
        )

    def test_a_null_vector_is_counted_and_assigned_as_in_the_library(self, api, spark):
        from pyspark.ml.linalg import Vectors

        rows = spark.createDataFrame([([0.0, 1.0],), (None,), ([4.0, 1.0],)], "v array<double>")
        vectors = spark.createDataFrame([(Vectors.dense(0, 1),), (None,), (Vectors.dense(4, 1),)], ["v"])
        for dataframe in (rows, vectors):
            stream = api.summarize_dataframe(dataframe, 1)
            labelled = api.assign_clusters(dataframe, stream.coreset().solve()).collect()
            assert (stream.count, [row.cluster for row in labelled]) == (3, [0, -1, 0])
            np.testing.assert_array_equal([row.distance for row in labelled], [2, np.nan, 2])

    def test_structs_decimals_weights_times_and_groups_are_read(self, api, spark):
        dataframe = spark.range(0, 1200, numPartitions=3).selectExpr(
            "named_struct('price', cast(id % 7 / 4 AS decimal(9, 2))) AS item",
            "double(id % 5) AS `a.b`",
            f"timestamp_seconds({START} + id) AS at",
            "id % 2 AS shop",
            "2.0 AS weight",
        )
        roles = {"weight_column": "weight", "time_column": "at", "group_column": "shop"}
        stream = api.summarize_dataframe(dataframe, 2, panes="1m:1h", **roles)
        assert [feature.name for feature in stream.schema.features] == ["item.price", "a.b"]
        coreset = stream.coreset(START + 360, START + 480, group=1)
        assert (coreset.count, coreset.weights.sum()) == (60, 120)
        assert coreset.records["item.price"].to_list() == ((coreset.times - START) % 7 / 4).tolist()
        assert api.assign_clusters(dataframe, coreset.solve()).where("cluster >= 0").count() == 1200

    def test_invalid_input_raises_an_error_that_names_its_cause(self, api, spark):
        dataframe = spark.range(0, 100, numPartitions=2).selectExpr("id % 7 AS x", "60 - id AS w")
        for options, message in (
            ({"weight_column": "w"}, "partition 1, .*row 11 .*weight"),
            ({"id_column": "key"}, "no readable column 'key'"),
            ({"features": ["y"]}, "unknown column 'y'"),
            ({"half_life": "1h"}, "need time_column"),
            ({"k": 0}, "k must be"),
        ):
            with pytest.raises(sc.InvalidInput, match=message):
                api.summarize_dataframe(dataframe, **options)
        with pytest.raises(sc.InvalidInput, match="no rows"):
            api.summarize_dataframe(dataframe.limit(0))
        solution = api.summarize_dataframe(dataframe, 2, features=["x"]).coreset().solve()
        with pytest.raises(sc.InvalidInput, match="no readable column 'x'"):
            api.assign_clusters(dataframe.drop("x"), solution)
        with pytest.raises(sc.InvalidInput, match="another cluster_column"):
            api.assign_clusters(dataframe.withColumnRenamed("w", "Cluster"), solution)


def test_executors_in_separate_processes_give_the_same_result(api, tmp_path):
    table, segments = generate_customers()
    with start_spark("local-cluster[2,1,1024]", tmp_path) as spark:
        dataframe = spark.createDataFrame(table).repartition(4)
        check_customers(api, dataframe, table, segments)
        executor_count = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1  # less the driver
        assert executor_count == 2
