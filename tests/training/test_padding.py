import numpy as np
import pytest

from sis_datasets import DataError, SpecError
from sis_datasets.training import pad


def test_sequences_of_numbers_are_padded_and_the_rest_is_listed():
    columns = {
        "audio": [np.ones((1, 2), np.float32), np.ones((2, 2), np.float32)],
        "labels": [[], [4, 2]],
        "pitch": [[0.5, 1.5], [2]],
        "features": [[[0.5, 1.0]], []],
        "words": [["a"], []],
        "pieces": [[[1, 2]], [[3, 4]]],
        "speaker": [7, None],
    }
    batch = pad([{key: values[row] for key, values in columns.items()} for row in range(2)])
    arrays = {key: (found.dtype.name, found.tolist()) for key, found in batch.items() if isinstance(found, np.ndarray)}
    assert arrays == {
        "audio": ("float32", [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]),
        "audio_lengths": ("int64", [1, 2]),
        "labels": ("int64", [[0, 0], [4, 2]]),
        "labels_lengths": ("int64", [0, 2]),
        "pitch": ("float32", [[0.5, 1.5], [2, 0]]),
        "pitch_lengths": ("int64", [2, 1]),
        "features": ("float32", [[[0.5, 1]], [[0, 0]]]),
        "features_lengths": ("int64", [1, 0]),
    }
    assert {key: batch[key] for key in batch.keys() - arrays} == {k: columns[k] for k in ("words", "pieces", "speaker")}


@pytest.mark.parametrize(
    "first, second, message",
    [
        ({"x": [1]}, {"x": None}, "the x of the row 'b' is or holds a null"),
        ({"x": [1]}, {"x": [1, None]}, "the x of the row 'b' is or holds a null"),
        ({"x": np.ones(3)}, {"x": np.ones((3, 2))}, r"the x of the row 'b' has the shape \(3, 2\)"),
        ({"sampling_rate": 8000}, {"sampling_rate": 16_000}, "mixed sampling rates"),
        ({"x": [1], "x_lengths": 5}, {"x": [1], "x_lengths": 5}, "the rows have x_lengths"),
    ],
)
def test_rows_that_fit_no_array_are_refused(first, second, message):
    with pytest.raises((DataError, SpecError), match=message):
        pad([{"name": "a", **first}, {"name": "b", **second}])
