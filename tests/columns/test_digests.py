import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets.columns import buffers
from sis_datasets.columns.digests import as_keys, digests_of
from sis_datasets.columns.features import feature_of

NUMBERS, TEXTS = st.integers(0, 2), st.text("ab", max_size=2)
KINDS = {
    pa.int32(): NUMBERS,
    pa.bool_(): st.booleans(),
    pa.string(): TEXTS,
    pa.list_(pa.float32()): st.lists(NUMBERS, max_size=2),
    pa.list_(pa.list_(pa.string())): st.lists(st.none() | st.lists(st.none() | TEXTS, max_size=2), max_size=2),
    pa.struct({"a": pa.string(), "b": pa.string()}): st.fixed_dictionaries(dict.fromkeys("ab", st.none() | TEXTS)),
}


@pytest.mark.parametrize("dtype", KINDS, ids=str)
@given(st.data())
def test_digests_are_equal_for_equal_values_alone_wherever_they_lie(dtype, drawn):
    values = drawn.draw(st.lists(st.none() | KINDS[dtype], min_size=1, max_size=12))
    array, cut = pa.array(values, dtype), drawn.draw(st.integers(0, len(values)))
    column = pa.chunked_array([array, array[cut:], array[:cut]])
    keys, values = as_keys(digests_of("x", column, feature_of(dtype))), list(map(repr, column.to_pylist()))
    assert len(set(keys)) == len(set(values)) == len(set(zip(keys, values)))
    assert [key == bytes(16) for key in keys] == [value == "None" for value in values]


@given(st.lists(st.integers(0, 9), max_size=12))
def test_taking_from_chunks_is_as_arrows_own(indices):
    column = pa.chunked_array([list("abc"), [], list("de"), list("fghij")], pa.string())
    assert buffers.taken(column, np.array(indices, int)).to_pylist() == ["abcdefghij"[at] for at in indices]
