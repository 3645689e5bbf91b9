"""An output as a RETURNN dataset: its keys, and their values for each row."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from returnn.datasets.basic import DatasetSeq
from returnn.datasets.lm import get_post_processor_function
from returnn.datasets.util.feature_extraction import ExtractAudioFeatures
from returnn.datasets.util.strings import str_to_numpy_array
from returnn.datasets.util.vocabulary import Vocabulary
from returnn.util import basic, file_cache

from ..errors import DataError, FunctionError, SpecError
from .clips import Clips, window_rows
from .returnn_config import WrittenAsCode
from .returnn_order import OrderedRows

_OF_ZIPS_ALONE = ("content_name", "resolve_symlink_for_name", "zip_audio_files_have_name_as_prefix")
_DTYPES = {"data": "float32", "classes": "int32", "orth": "uint8", "raw": "string"}


class OutputDataset(OrderedRows, metaclass=WrittenAsCode):
    """Gives the keys, tags and values of `OggZipDataset`, and takes its options. See `returnn_dataset`."""

    __module__ = "sis_datasets.training"  # as it is hashed, pickled and written into configs

    def __init__(
        self,
        *,
        audio: dict[str, Any] | None,
        targets: Any,
        target_dim: int | None = None,
        targets_post_process: Any = None,
        use_file_cache: bool = False,
        use_cache_manager: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{key: value for key, value in kwargs.items() if key not in _OF_ZIPS_ALONE})
        self._audio, self._targets, self._target_dim = audio, targets, target_dim
        self._targets_post_process = targets_post_process
        self._use_file_cache, self._use_cache_manager = use_file_cache, use_cache_manager

        self._columns: list[str] = []  # those to read
        self._ahead: tuple[int, pa.RecordBatch] | None = None  # rows that are read ahead, and the first one's place
        self._copies: list[str] = []  # in the file cache
        self._audio_random = np.random.RandomState(1)
        self.feature_extractor: ExtractAudioFeatures | None = None
        self.num_outputs: dict[str, Any] = {}
        if audio is not None:
            self._init_audio(audio)
        self._init_targets()

    def _init_audio(self, options: dict[str, Any]) -> None:
        column = self._index.needed("audio", self._audio_column, "Set audio_column, or audio=None for texts alone")
        if options.get("features") == "raw_ogg":
            raise SpecError("the features 'raw_ogg' need Ogg files. Use ExportOggZipJob for them")
        self.feature_extractor = ExtractAudioFeatures(random_state=self._audio_random, **options)
        self._clips = Clips(self._index, column, options.get("sample_rate"), "audio['sample_rate']", mono=False)
        self.num_inputs = self.feature_extractor.get_feature_dimension()
        self.num_outputs["data"] = [self.num_inputs, 2]
        self._columns.append(column)

    def _init_targets(self) -> None:
        given, post_process = self._targets, self._targets_post_process
        self.targets = Vocabulary.create_vocab(**given) if isinstance(given, dict) else given
        if not isinstance(self.targets, Vocabulary | None):
            raise SpecError(f"targets must be a vocabulary, not {given!r}. A column of labels goes into text_column")
        self.targets_post_process = post_process
        if post_process and not callable(post_process):
            self.targets_post_process = get_post_processor_function(post_process)
        if self._text or self.targets or self._target_dim or self._audio is None:
            self._columns.append(self._index.needed("text", self._text_column, "Set text_column"))
        if self.targets:
            self.num_outputs["classes"], self.labels["classes"] = [self.targets.num_labels, 1], self.targets.labels
        if self._text and self._text.is_labels:
            if post_process or (self.targets and self.targets.get_seq("")):
                raise SpecError(
                    f"the labels of {self._text_column!r} are taken as they are, so targets_post_process and a"
                    " vocabulary's start or end symbols would be lost. Put them in the column, and give target_dim"
                )
            dim = self._target_dim or (self.targets and self.targets.num_labels) or self._text.classes(self._dirs)
            self.num_outputs["classes"] = [dim, 1]
            if not self.targets and self._text.names:
                self.labels["classes"] = self._text.names
        elif self._target_dim:
            raise SpecError(
                f"target_dim is for a column of labels, and {self._text_column!r} holds text. Set text_column"
            )
        elif self._text:
            self.num_outputs |= {"orth": [256, 1], "raw": {"dtype": "string", "shape": ()}}
            self.labels["orth"] = list(map(chr, range(256)))

    # Reading

    def init_seq_order(self, epoch: int | None = None, seq_list: Any = None, seq_order: Any = None) -> bool:
        super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)
        self._end_reading()
        seed = self._get_random_seed_for_epoch(epoch=epoch)
        self._audio_random.seed(seed)
        if self.targets:
            self.targets.set_random_seed(seed)
        return True

    def _collect_single_seq(self, seq_idx: int) -> DatasetSeq | None:
        if seq_idx >= len(self._order):
            return None
        if not self._ahead or not 0 <= seq_idx - self._ahead[0] < self._ahead[1].num_rows:
            coming = self._order[seq_idx : seq_idx + window_rows(self._index, self._columns)]
            self._ahead = seq_idx, self._index.read(self._rows(coming), self._columns)
        first, batch = self._ahead
        return self._sequence(seq_idx, int(self._rows(self._order[seq_idx])), batch, seq_idx - first)

    def get_corpus_seq(self, corpus_seq_idx: int) -> DatasetSeq:
        rows = self._rows(np.array([corpus_seq_idx]))
        return self._sequence(corpus_seq_idx, int(rows[0]), self._index.read(rows, self._columns), 0)

    def _sequence(self, number: int, row: int, batch: pa.RecordBatch, at: int) -> DatasetSeq:
        tag, features = self._tags[row].as_py(), {}
        with self._index.at(row, tag):
            if self.feature_extractor:
                features["data"] = self._features_of(row, batch[self._clips.column][at].as_py(), tag)
            if self._text and self._text.is_labels:
                features["classes"] = self._text.labels(batch, at, self.num_outputs["classes"][0])
            elif self._text:
                features |= self._forms_of(self._text.text(batch, at))
        return DatasetSeq(seq_idx=number, features=features, seq_tag=tag)

    def _features_of(self, row: int, value: Any, tag: str) -> np.ndarray:
        extractor = self.feature_extractor
        assert extractor
        samples, rate = self._clips.decode(row, value)
        channels = samples.shape[1] if samples.ndim > 1 else 1
        if channels != (extractor.num_channels or 1) and not extractor.pre_process:
            raise DataError(
                f"its audio has {channels} channels. Make them alike with Transcode(num_channels=...), or give"
                f" audio={{'features': 'raw', 'num_channels': {channels}}} for (time, channel, 1)"
            )
        # From a zip they come as float64. Peak normalisation alone gives the same bits in float32, and is quicker.
        if (
            extractor.features != "raw"
            or extractor.preemphasis
            or extractor.pre_process
            or extractor.random_permute_opts
        ):
            samples = samples.astype(np.float64)
        with _failing("computing its features"):
            return extractor.get_audio_features(samples, rate, tag)

    def _forms_of(self, text: str) -> dict[str, np.ndarray]:
        forms = {"raw": str_to_numpy_array(text), "orth": np.frombuffer(text.encode(), np.uint8).copy()}
        if self.targets:
            with _failing(f"labelling its text {text!r:.60}"):
                words = self.targets_post_process(text) if self.targets_post_process else text
                forms["classes"] = np.array(self.targets.get_seq(words), np.int32)
        return forms

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        super().finish_epoch(free_resources=free_resources)
        self._end_reading()

    def _end_reading(self) -> None:
        """The file cache may now remove the copies. Each shard is fetched when a row of it is first read."""
        self._ahead = None
        if self._copies:
            self._cache.release_files(self._copies)
            self._copies.clear()
        if self._use_file_cache or self._use_cache_manager:
            self._index.read_through(self._fetch if self._use_file_cache else basic.cf)

    def _fetch(self, path: str) -> str:
        self._copies.append(self._cache.get_file(path))
        return self._copies[-1]

    @cached_property
    def _cache(self) -> file_cache.FileCache:
        return file_cache.get_instance()

    # The keys, known without reading a row

    def get_data_keys(self) -> list[str]:
        return list(self.num_outputs)

    def get_data_dim(self, key: str) -> int:
        return 0 if key == "raw" else self.num_outputs[key][0]

    def get_data_dtype(self, key: str) -> str:
        return _DTYPES[key]

    def get_data_shape(self, key: str) -> list[int]:
        if key != "data" or not self.feature_extractor:
            return []
        return [*filter(None, [self.feature_extractor.num_channels]), self.num_inputs]

    def is_data_sparse(self, key: str) -> bool:
        return key in ("classes", "orth")


@contextmanager
def _failing(work: str) -> Iterator[None]:
    """RETURNN's own errors are often a bare assertion."""
    try:
        yield
    except Exception as error:
        raise FunctionError(f"{work} has raised {type(error).__name__}: {error}") from error
