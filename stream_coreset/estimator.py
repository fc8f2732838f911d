"""k-means through a coreset, as a scikit-learn estimator."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_array, check_is_fitted, validate_data

from stream_coreset.clustering.micro_clusters import aggregate_points, aggregate_sparse_points
from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.sparse_kmeans import refine_sparse
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import to_sparse_points
from stream_coreset.settings import MAX_K, MAX_SIZE
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.solution import Solution, create_bare_solution, restore_solution
from stream_coreset.summary.stream import CoresetStream

_FLOATS = (np.float64, np.float32)
# The library converts these a few rows at a time.
_COMPACT_TYPES = ("float16", "bfloat16", "int8", "uint8", "int16", "uint16", "bool")
_BATCH_VALUE_COUNT = 1 << 20
# New rows cannot lower the best cost. So while they have added less than this share to the cost of the
# centres, those are within that share of being as good as when they were found.
_MAX_COST_GROWTH = 0.02


@dataclass
class _LazyResults:
    """Results computed on demand. A separate object, since scikit-learn forbids `predict` to set
    attributes.
    """

    solution: Solution | None = None
    predictor: Solution | None = None  # the same centres, in label order
    cost_budget: float = -1.0  # the cost that new rows may still add; negative when a solve is due
    unlabeled_batch: tuple[Any, Floats | None] | None = (
        None  # the last call's rows and weights, until labelled
    )
    labels: Indices | None = None
    inertia: float = 0.0


class CoresetKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A replacement for `MiniBatchKMeans` that keeps a coreset of all rows seen, and solves on it.

    A pickle holds aggregates instead of the coreset, so it contains no training rows.

    Parameters
    ----------
    n_clusters : int
    size : int or None
        The maximum number of rows in the coreset; by default max(200 * n_clusters, 2000).
    init : "k-means++" or array of shape (n_clusters, n_features)
        The initial centres. The cluster that starts at row i gets the label i.
    n_init : "auto" or int
        The number of solves, of which the best is kept. Each includes restarts, so "auto" is 1.
    batch_size : int
        Accepted as in `MiniBatchKMeans`. No result depends on it.
    compute_labels : bool
        Whether to compute `labels_` and `inertia_`, which take a second pass over the rows.
    random_state : int, RandomState or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_, inertia_ : of the rows given to `fit`, or to the last `partial_fit`
    coreset_ : the `Coreset` of all the rows seen

    Examples
    --------
    >>> model = CoresetKMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 9]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[0.0, 1.0], [9.0, 9.0]], 2.0)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [Interval(Integral, 1, MAX_K, closed="both")],
        "size": [Interval(Integral, 1, MAX_SIZE, closed="both"), None],
        "init": [StrOptions({"k-means++"}), "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "batch_size": [Interval(Integral, 1, None, closed="left")],
        "compute_labels": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size: int | None = None,
        init: str | ArrayLike = "k-means++",
        n_init: str | int = "auto",
        batch_size: int = 1024,
        compute_labels: bool = True,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size = size
        self.init = init
        self.n_init = n_init
        self.batch_size = batch_size
        self.compute_labels = compute_labels
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Discard all earlier rows, and cluster `X`."""
        self.__dict__.pop("_stream", None)
        rows, weights = self._validate_fit_input(X, sample_weight)
        if rows.shape[0] < self.n_clusters:
            raise ValueError(f"n_samples={rows.shape[0]} should be >= n_clusters={self.n_clusters}.")
        self._add_rows(rows, weights)
        predictor = self._get_predictor()
        if (
            sparse.issparse(rows) and rows.shape[1] > self._stream.settings.size // self.n_clusters
        ):  # noisy means
            predictor = self._refine_on_all_rows(rows, weights)
        if self.compute_labels:
            self._results.labels, self._results.inertia = _label_rows(rows, weights, predictor)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add `X` to the coreset. Solving is deferred until the centres are needed."""
        rows, weights = self._validate_fit_input(X, sample_weight)
        self._add_rows(rows, weights)
        results = self._results
        results.unlabeled_batch = results.labels = None
        if results.predictor is not None and results.cost_budget >= 0:
            results.labels, results.inertia = _label_rows(rows, weights, results.predictor)
            results.cost_budget -= results.inertia
        if results.cost_budget < 0 and self.compute_labels:
            results.unlabeled_batch = rows.copy(), None if weights is None else weights.copy()
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Indices:
        """Cluster `X` as `fit` does, and return each row's label."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def predict(self, X: Any) -> Indices:
        """Return the index of each row's nearest centre."""
        return _label_rows(self._validate_rows(X), None, self._get_predictor())[0]

    def transform(self, X: Any) -> Floats:
        """Return each row's distance to each centre."""
        rows, predictor = self._validate_rows(X), self._get_predictor()
        dtype = _get_result_dtype(rows)
        if sparse.issparse(rows):
            return predictor.distances(rows).astype(dtype, copy=False)
        distances = np.empty((len(rows), len(predictor.centers)), dtype)
        step = 256 + _BATCH_VALUE_COUNT // sum(predictor.centers.shape)
        for start in range(0, len(rows), step):
            distances[start : start + step] = predictor.distances(rows[start : start + step])
        return distances

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative k-means cost of `X`."""
        rows = self._validate_rows(X)
        return -_label_rows(rows, _validate_sample_weight(sample_weight, rows), self._get_predictor())[1]

    @property
    def cluster_centers_(self) -> Floats:
        check_is_fitted(self)
        return self._get_predictor().centers

    @property
    def labels_(self) -> Indices:
        return self._label_latest_batch()[0]

    @property
    def inertia_(self) -> float:
        return self._label_latest_batch()[1]

    @property
    def coreset_(self) -> Coreset:
        check_is_fitted(self)
        return self._stream.coreset()

    @property
    def _n_features_out(self) -> int:
        return self._stream.settings.k

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stream")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Replace the stream, which holds training rows, by aggregates."""
        state = dict(super().__getstate__())
        if not self.__sklearn_is_fitted__():
            return state
        stream, results, predictor = self._stream, self._results, self._get_predictor()
        if results.unlabeled_batch is not None:
            self._label_latest_batch()
        coreset = stream.coreset()
        aggregate = aggregate_sparse_points if sparse.issparse(coreset.points) else aggregate_points
        points, weights = aggregate(coreset.points, coreset.weights, predictor.assign(coreset.points)[0])
        state["_stream"] = stream.settings.k, stream.settings.size, stream.seed, points, weights
        state["_results"] = replace(results, solution=predictor)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_stream" in state:
            k, size, seed, points, weights = state["_stream"]
            state = state | {"_stream": CoresetStream(k, size, seed=seed).update(points, weights)}
        super().__setstate__(state)

    def _validate_rows(self, X: Any, is_first_call: bool = False) -> Any:
        """Validate the shape and type. The library validates the values during its own pass."""
        is_compact = isinstance(X, np.ndarray) and X.itemsize <= 2 and X.dtype.name in _COMPACT_TYPES
        if not is_first_call:
            if self._can_skip_validation(X):
                return X if X.dtype in _FLOATS or is_compact else X.astype(np.float64)
            check_is_fitted(self)
        return validate_data(
            self,
            X,
            reset=is_first_call,
            accept_sparse="csr",
            dtype=None if is_compact else _FLOATS,
            ensure_all_finite=sparse.issparse(X),
        )

    def _can_skip_validation(self, X: Any) -> bool:
        """Return whether `X` is a plain array. Scikit-learn's validation dominates a small call."""
        return (
            type(X) is np.ndarray
            and X.dtype.kind in "iuf"
            and X.size > 0
            and self.__sklearn_is_fitted__()
            and X.shape[1:] == (self.n_features_in_,)
            and not hasattr(self, "feature_names_in_")
        )

    def _validate_fit_input(self, X: Any, sample_weight: ArrayLike | None) -> tuple[Any, Floats | None]:
        if is_first_call := not self.__sklearn_is_fitted__():
            self._validate_params()
        elif self.n_clusters != self._stream.settings.k:
            raise ValueError("n_clusters has changed since the first partial_fit; call fit to start again")
        rows = self._validate_rows(X, is_first_call)
        return rows, _validate_sample_weight(sample_weight, rows)

    def _add_rows(self, rows: Any, weights: Floats | None) -> None:
        if self.__sklearn_is_fitted__():
            stream = self._stream
        else:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            stream = CoresetStream(self.n_clusters, self.size, seed=seed)
            self._results = self._create_initial_results(stream, rows.shape[1])
            self._dtype = _get_result_dtype(rows)
        stream.update(rows, weights)
        self._stream: CoresetStream = stream

    def _create_initial_results(self, stream: CoresetStream, dimensions: int) -> _LazyResults:
        if isinstance(self.init, str):
            return _LazyResults()
        centers, k = check_array(self.init, dtype=np.float64, input_name="init"), self.n_clusters
        if centers.shape != (k, dimensions):
            raise ValueError(f"init must have shape {(k, dimensions)}, not {centers.shape}")
        start = restore_solution(stream.settings, centers)
        return _LazyResults(start, start)

    def _get_predictor(self) -> Solution:
        results = self._results
        if results.predictor is None or results.cost_budget < 0:
            results.solution = solution = self._solve_coreset(results.solution)
            centers, space = self._match_previous_labels(solution.centers, results.predictor), solution.space
            if self._dtype == np.float32:
                space = space.select_precision(centers, solution.cost / solution.weights.sum())
            results.predictor = create_bare_solution(solution.settings, space, centers.astype(self._dtype))
            results.cost_budget = _MAX_COST_GROWTH * solution.cost
        return results.predictor

    def _refine_on_all_rows(self, rows: Any, weights: Floats | None) -> Solution:
        """Improve the centres on all sparse rows, since a coreset misses most of their rare columns."""
        results, predictor = self._results, self._get_predictor()
        if weights is not None:
            rows, weights = rows[weights > 0], weights[weights > 0]
        problem = Problem(
            predictor.space, to_sparse_points(rows), np.ones(rows.shape[0]) if weights is None else weights
        )
        centers = refine_sparse(problem, predictor.centers, math.inf).astype(self._dtype, copy=False)
        results.predictor = results.solution = replace(predictor, centers=centers)
        return results.predictor

    def _solve_coreset(self, previous: Solution | None) -> Solution:
        coreset, seed = self._stream.coreset(), self._stream.seed
        k = coreset.settings.k
        if previous is not None:
            return coreset.solve(k, seed=seed, previous=previous)
        runs = range(1 if isinstance(self.n_init, str) else self.n_init)
        return min((coreset.solve(k, seed=seed + run) for run in runs), key=lambda solution: solution.cost)

    def _match_previous_labels(self, centers: Floats, previous: Solution | None) -> Floats:
        """Return `n_clusters` centres, ordered to match the labels of `previous`."""
        if len(centers) < (k := self._stream.settings.k):
            message = f"Number of distinct clusters ({len(centers)}) found smaller than n_clusters ({k})."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
            centers = np.resize(centers, (k, centers.shape[1]))
        if previous is None:
            return centers
        # Not squared, or one centre that jumps far would shift the labels of those along its way.
        return np.asarray(centers[linear_sum_assignment(cdist(previous.centers, centers))[1]])

    def _label_latest_batch(self) -> tuple[Indices, float]:
        check_is_fitted(self)
        results = self._results
        if results.unlabeled_batch is not None:
            results.labels, results.inertia = _label_rows(*results.unlabeled_batch, self._get_predictor())
            results.unlabeled_batch = None
        if results.labels is None or not self.compute_labels:
            raise AttributeError("labels_ and inertia_ need compute_labels=True")
        return results.labels, results.inertia


def _get_result_dtype(rows: Any) -> type[np.floating[Any]]:
    return np.float32 if rows.dtype == np.float32 else np.float64


def _validate_sample_weight(sample_weight: ArrayLike | None, rows: Any) -> Floats | None:
    if sample_weight is None:
        return None
    return np.asarray(_check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True))


def _label_rows(rows: Any, weights: Floats | None, predictor: Solution) -> tuple[Indices, float]:
    labels, distances = predictor.assign(rows)
    return labels.astype(np.int32), float(distances @ (distances if weights is None else distances * weights))
