"""The rows of a coreset that one query uses, in the geometry of that query."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_coreset.clustering.problem import Problem
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import Space
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import Settings, validate_outlier_fraction
from stream_coreset.summary.sampling_design import SamplingDesign

# A robust summary samples its outliers sparsely, so a query must trim at least this fraction of them.
_MIN_OUTLIER_RATIO = 0.5
_TRIMMING_SLACK = 1.006


@dataclass(frozen=True, eq=False)
class CoresetView:
    """A clustering problem on some or all of a coreset's rows.

    Attributes:
        settings: The coreset's settings, with the query's `scale` and `metric`.
        design: The sampling design of the whole coreset.
        columns: The names of the coordinates, if they have names.
        rows: The indices in the coreset of the problem's rows, or None for all rows.
        is_sampled_geometry: Whether distances are those that the rows were sampled and calibrated under.
        is_subsample: Whether rows were dropped to meet a time limit.
        encoding: What maps raw records to the problem's points, if the query has features.
        where: The conditions that selected `rows`.
    """

    settings: Settings
    problem: Problem
    design: SamplingDesign
    columns: tuple[str, ...] | None
    rows: Indices | None = None
    is_sampled_geometry: bool = True
    is_subsample: bool = False
    encoding: FeatureEncoding | None = None
    where: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.problem.weights)

    @property
    def space(self) -> Space:
        return self.problem.space

    @cached_property
    def strata(self) -> Indices:
        return self.design.strata if self.rows is None else self.design.strata[self.rows]

    @cached_property
    def fingerprint(self) -> int:
        """A checksum of the weights, which identifies the sample that a solution was fitted to."""
        return zlib.crc32(np.ascontiguousarray(self.problem.weights).data)

    @property
    def has_exact_costs(self) -> bool:
        return self.design.has_exact_costs if self.rows is None else self.design.has_all_rows

    @property
    def search_problem(self) -> Problem:
        """The problem for solvers. On a sample it trims slightly more than the query asks.

        Sampled weights are inexact, and a small untrimmed part of a distant outlier would attract a centre.
        """
        if self.problem.outliers and not self.has_exact_costs:
            return replace(self.problem, outliers=self.problem.outliers * _TRIMMING_SLACK)
        return self.problem

    def trim_outliers(self, outliers: float | None) -> "CoresetView":
        """Return the view with the fraction `outliers` trimmed. Raises if the sample cannot support it."""
        built_for = self.settings.outliers
        requested = self.problem.outliers if outliers is None else validate_outlier_fraction(outliers)
        if requested == self.problem.outliers:
            return self
        if not self.design.has_exact_costs and (not built_for or requested < built_for * _MIN_OUTLIER_RATIO):
            raise InvalidInput(
                f"outliers: a summary built with outliers={built_for:g} cannot answer accurately for "
                f"{requested:g}; build one with outliers={requested:g} (ingest --outliers {requested:g})"
            )
        return replace(self, problem=replace(self.problem, outliers=requested))

    def draw_subsample(self, row_count: int, rng: np.random.Generator) -> "CoresetView":
        """Return a view of `row_count` uniformly drawn rows, reweighted to the same total weight."""
        return (
            self if row_count >= len(self) else self.select_subsample(rng.permutation(len(self))[:row_count])
        )

    def select_subsample(self, rows: Indices) -> "CoresetView":
        """Return a view of the uniformly drawn `rows`, reweighted to the same total weight."""
        problem = self.problem
        weights = problem.weights[rows] * (problem.weights.sum() / problem.weights[rows].sum())
        design = replace(self.design, weights=weights, strata=np.full(len(rows), -1, np.int32))
        subproblem = replace(problem, points=problem.points[rows], weights=weights)
        return replace(self, problem=subproblem, design=design, rows=None, is_subsample=True)

    def estimate_sum_variance(self, values: Floats) -> float:
        """Estimate the variance of the weighted sum of `values`, which has one value for each view row."""
        if self.rows is None:
            return self.design.estimate_sum_variance(values)
        # The weight that passes a filter is itself an estimate, so excluded rows count as zeros.
        all_values = np.zeros(len(self.design.weights))
        all_values[self.rows] = values
        return self.design.estimate_sum_variance(all_values)
