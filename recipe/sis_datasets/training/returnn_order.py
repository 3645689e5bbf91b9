"""Which rows RETURNN gets in an epoch, and in which order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from returnn.datasets.basic import Dataset
from returnn.datasets.cached2 import CachedDataset2
from returnn.datasets.meta import EpochWiseFilter
from returnn.util import basic

from ..columns import buffers
from ..columns.build import strings
from ..columns.rows import ROW_BITS
from ..errors import SpecError
from . import sub_epochs
from .clips import durations_of
from .index import RowIndex
from .targets import Targets, tags_of

_SHUFFLING = ("random", "laplace", "sort_bin_shuffle")  # how those orderings begin that promise no order


class OrderedRows(CachedDataset2):
    """
    RETURNN's *corpus* is all rows, or those that `segment_file` and `fixed_random_subset` leave. A *sequence* is a
    number in it. RETURNN pickles a dataset by the attributes that are called as its arguments.
    """

    def __init__(
        self,
        dirs: Any,
        *,
        split: str | None = None,
        corpus_name: str | None = None,
        name_column: str | None = None,
        audio_column: str | None = None,
        text_column: str | Literal[False] | None = None,
        segment_file: str | None = None,
        fixed_random_subset: float | None = None,
        fixed_random_subset_seed: int = 42,
        epoch_wise_filter: Any = None,
        _fingerprint: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._dirs, self._split, self._corpus_name = dirs, split, corpus_name
        self._segment_file, self._epoch_wise_filter = segment_file, epoch_wise_filter
        self._fixed_random_subset, self._fixed_random_subset_seed = fixed_random_subset, fixed_random_subset_seed
        index = self._index = RowIndex.open(dirs, split, name_column, corpus_name, _fingerprint)
        self._fingerprint = index.fingerprint
        self._name_column = index.needed("name", index.name_column, "RETURNN needs tags, so set name_column")
        self._audio_column = index.column("audio", "audio_column", audio_column)
        self._text_column = text_column is not False and index.column("text", "text_column", text_column)
        self._text = Targets(index, self._text_column) if self._text_column else None
        self._order = np.empty(0, np.int64)

    # The corpus

    @cached_property
    def _tags(self) -> pa.Array:
        return tags_of(self._index)

    def _has_tag_in(self, tags: Any, option: str) -> np.ndarray:
        """For each row."""
        found = buffers.unpack(pc.is_in(self._tags, strings(list(tags), option).cast(self._tags.type)), 1)
        if not found.any():
            raise SpecError(
                f"{option} has none of the tags. It has {sorted(tags)[:2]}, and they are such as"
                f" {self._tags[:2].to_pylist()}. corpus_name makes them the segment names of a Bliss corpus"
            )
        return found

    @cached_property
    def _subset(self) -> np.ndarray | None:
        """The corpus's rows, unless it has all."""
        if not self._segment_file and not self._fixed_random_subset:
            return None
        rows = np.arange(self._index.rows)
        if self._segment_file:
            rows = rows[self._has_tag_in(self._load_seq_list_file(self._segment_file), "segment_file")]
        if size := self._fixed_random_subset:
            count = int(len(rows) * size) if 0 < size < 1 else size
            if not isinstance(count, int) or count < 1:
                raise SpecError(f"fixed_random_subset={size!r} is no count or fraction that leaves any of {len(rows)}")
            rows = np.random.RandomState(self._fixed_random_subset_seed).permutation(rows)[:count]
        return rows

    def _rows(self, sequences: Any) -> Any:
        """Those of the index, for numbers in the corpus."""
        return sequences if self._subset is None else self._subset[sequences]

    @cached_property
    def _sequences_by_tag(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.get_all_tags())}

    @cached_property
    def _seconds(self) -> np.ndarray:
        """For each row. A corpus of texts has their lengths in place of durations."""
        if self._text and not self._audio_column and not self._index.roles.find("duration"):
            return (self._text.lengths + 0.5) / 100  # so that `_lengths` gives them exactly
        return durations_of(self._index, self._audio_column)

    def _lengths(self, sequences: Any) -> Any:
        """As `OggZipDataset` sorts by them, and as `epoch_wise_filter` counts."""
        return (self._seconds[self._rows(sequences)] * 100).astype(np.int64)

    def get_all_tags(self) -> list[str]:
        return (self._tags if self._subset is None else self._tags.take(buffers.numbers(self._subset))).to_pylist()

    def get_total_num_seqs(self, *, fast: bool = False) -> int:
        return self._index.rows if self._subset is None else len(self._subset)

    # The order

    def init_seq_order(self, epoch: int | None = None, seq_list: Any = None, seq_order: Any = None) -> bool:
        super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)
        if seq_order is None and seq_list is not None:
            if unknown := [tag for tag in seq_list if tag not in self._sequences_by_tag]:
                raise SpecError(f"no row has the tag {unknown[0]!r}. The tags are such as {self._tags[:2].to_pylist()}")
            seq_order = [self._sequences_by_tag[tag] for tag in seq_list]
        elif seq_order is None:
            seq_order = [] if epoch is None else self._order_of(epoch)
        self._order, self._num_seqs = np.asarray(seq_order, np.int64), len(seq_order)
        return True

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        super().finish_epoch(free_resources=free_resources)
        self._order, self._num_seqs = np.empty(0, np.int64), 0
        if free_resources:
            self.__dict__.pop("_sequences_by_tag", None)

    def _order_of(self, epoch: int) -> Sequence[int]:
        """As `get_seq_order_for_epoch`, but sub-epochs and GPUs get like hours, where that gives them like counts."""
        method = self.seq_ordering
        method = method(epoch=epoch, **basic.get_fwd_compat_kwargs()) if callable(method) else method
        full_epoch, sub_epoch = divmod(epoch - 1, self.partition_epoch)
        seeds = {"fixed_random_seed": self.fixed_random_seed, "random_seed_offset": self.random_seed_offset}
        undivided = Dataset(seq_ordering=method, **seeds)

        def order_of(sequences: np.ndarray) -> np.ndarray:
            lengths = cache(lambda: self._sorting_lengths(sequences))  # some orderings need none
            order = undivided.get_seq_order_for_epoch(full_epoch + 1, len(sequences), lambda at: lengths()[at])
            order = np.asarray(order, np.int64)
            return order[np.sort(np.unique(order, return_index=True)[1])] if self.unique_seq_tags else order

        # Seeded by an order of RETURNN's, so that it changes just when that does.
        probe = undivided.get_seq_order_for_epoch(full_epoch + 1, 1000, lambda _: 1)
        random = np.random.RandomState([0, *map(int, probe)])
        sequences, shuffles = self._wanted(), method.startswith(_SHUFFLING)
        if not shuffles:
            sequences = sequences[order_of(sequences)]
        if self.partition_epoch > 1:
            sequences = self._by_shards(sequences, random) if shuffles else sequences
            sequences = sequences[sub_epochs.stretch(self._weights(sequences), sub_epoch, self.partition_epoch)]
        if self._num_shards > 1:
            # The rounds are ordered, not the rows. So all GPUs meet like lengths in each step, and end together.
            rounds = sub_epochs.dealt(self._weights(sequences), self._num_shards, random)
            own = rounds[:, self._shard_index]
            own = own[order_of(sequences[rounds[:, 0]])] if shuffles else np.sort(own)
            sequences = sequences[own[own >= 0]]
        elif shuffles:
            sequences = sequences[order_of(sequences)]
        sequences = np.tile(sequences, self.repeat_epoch)
        if (chosen := self._epoch_wise_filter) is not None:
            chosen = EpochWiseFilter(chosen) if isinstance(chosen, dict) else chosen
            return chosen.filter(epoch=epoch, seq_order=sequences, get_seq_len=self._lengths)
        return sequences.tolist()

    def _wanted(self) -> np.ndarray:
        """The sequences of a full epoch. What is wrong with any of their names or texts is told now, not days later."""
        sequences = np.arange(len(self._tags if self._subset is None else self._subset))
        if self.seq_tags_filter is not None:
            sequences = sequences[self._has_tag_in(self.seq_tags_filter, "seq_list_filter_file")[self._rows(sequences)]]
        if self._text:
            self._text.check(self._rows(sequences))
        if len(sequences) < self.partition_epoch:
            raise SpecError(f"{len(sequences)} sequences cannot fill partition_epoch={self.partition_epoch}")
        return sequences

    def _sorting_lengths(self, sequences: np.ndarray) -> list[Any]:
        if self._seq_order_seq_lens_file:
            return [self._get_seq_order_seq_lens_by_idx(number) for number in sequences.tolist()]
        return self._lengths(sequences).tolist()

    def _weights(self, sequences: np.ndarray) -> np.ndarray:
        return np.maximum(self._seconds[self._rows(sequences)], 0.01)

    def _by_shards(self, sequences: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        rows, column = self._rows(sequences), self._audio_column or self._text_column or ""
        shards = self._index.places_of(column)[rows] >> ROW_BITS
        # Outputs that are only listed have no corpus names, and each round of repeats is as a corpus of its own.
        keys = self._index.shard_origins[shards], *self._index.ids(rows)
        corpora = np.ravel_multi_index(keys, [int(key.max()) + 1 for key in keys])
        return sequences[sub_epochs.by_shards(shards, corpora, self._weights(sequences), random)]

    def get_current_seq_order(self) -> list[int]:
        return self._order.tolist()

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return int(self._order[seq_idx])

    def get_tag(self, seq_idx: int) -> str:
        return self._tags[int(self._rows(self._order[seq_idx]))].as_py()

    def get_estimated_seq_length(self, seq_idx: int) -> int:
        return int(self._lengths(self._order[seq_idx]))

    def supports_sharding(self) -> bool:
        return True

    supports_seq_order_sorting = have_corpus_seq_idx = have_get_corpus_seq = supports_sharding
