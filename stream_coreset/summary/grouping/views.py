"""Read-only streams that present the groups of a `GroupedStream`."""

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.periods import Instant
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.stream import CoresetStream, get_state, wrap_state
from stream_coreset.summary.stream_state import StreamState

if TYPE_CHECKING:
    from stream_coreset.summary.groups import GroupedStream


class GroupView(CoresetStream):
    """The group `name` of `owner`. Trees for its logged rows are built only to save, copy or merge it."""

    def __init__(self, owner: "GroupedStream", name: str) -> None:
        self.settings, self._buffer, self._inference = owner.settings, None, None
        self._owner, self._name = owner, name
        self._cached_state: tuple[Hashable, StreamState] | None = None

    @property
    def _state(self) -> StreamState:  # type: ignore[override]
        store, group = self._owner._get_group(self._name)
        revision = store.overall.revision, store.overall.watermark.time
        if self._cached_state is None or self._cached_state[0] != revision:
            self._cached_state = revision, store.build_state(group)
        return self._cached_state[1]

    @property
    def seed(self) -> int:  # type: ignore[override]
        return self._state.sampler.seed

    @property
    def count(self) -> int:
        return self._owner._get_group(self._name)[1].count

    @property
    def late_count(self) -> int:
        return self._owner._get_group(self._name)[1].late_count

    @property
    def oldest(self) -> float | None:
        store, group = self._owner._get_group(self._name)
        return store.get_time_range(group)[0]

    @property
    def newest(self) -> float | None:
        store, group = self._owner._get_group(self._name)
        return store.get_time_range(group)[1]

    @property
    def dimensions(self) -> int | None:
        return self._owner.overall.dimensions

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self._owner.overall.columns

    @property
    def watermark(self) -> float | None:
        return self._owner.overall.watermark

    @property
    def sums(self) -> Floats:
        return self.coreset().sums

    def coreset(self, since: Instant | None = None, until: Instant | None = None) -> Coreset:
        return self._owner.coreset(since, until, self._name)

    def compare(self, *arguments: Any, **options: Any) -> Any:
        return self._owner.compare(*arguments, group=self._name, **options)

    def detect_alerts(self, *arguments: Any, **options: Any) -> Any:
        return self._owner.detect_alerts(*arguments, group=self._name, **options)

    def _refuse_change(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise InvalidInput(
            f"the stream of group {self._name!r:.80} is read-only: change its GroupedStream instead"
        )

    update = advance = merge = erase_rows = _refuse_change

    def _get_schema(self) -> FeatureSchema | None:
        return self._owner.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap_state, (get_state(self),)


class GroupViews(Mapping[str, CoresetStream]):
    """The groups of `owner` by name."""

    def __init__(self, owner: "GroupedStream") -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> CoresetStream:
        return GroupView(self._owner, self._owner._flush_store().groups[name].name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._owner._flush_store().groups))

    def __len__(self) -> int:
        return len(self._owner._flush_store().groups)

    def __repr__(self) -> str:
        return repr(dict(self))
