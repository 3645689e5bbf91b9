import datasets
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets.columns import buffers
from sis_datasets.columns.build import build
from sis_datasets.columns.cast import cast_exactly
from sis_datasets.columns.features import arrow_type, declared, feature_of, features_of, schema_of, value
from sis_datasets.columns.widen import widen
from sis_datasets.errors import BadValue, TypeConflict

LEAVES = [
    st.integers(-(2**53), 2**53) | st.floats(allow_nan=False),
    st.booleans(),
    st.text(max_size=5),
    st.binary(max_size=5),
]


def nested(inner):
    shapes = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
    return inner.map(lambda s: st.lists(st.none() | s, max_size=3)) | shapes.map(
        lambda fields: st.fixed_dictionaries({name: st.none() | s for name, s in fields.items()})
    )


columns = st.recursive(st.sampled_from(LEAVES), nested, max_leaves=4).flatmap(
    lambda s: st.lists(st.none() | s, min_size=2, max_size=20)
)


def serialised(array):
    return pa.RecordBatch.from_arrays([array], names=["x"]).serialize().to_pybytes()


@given(columns, st.data())
def test_values_round_trip_and_any_cut_serialises_like_the_whole(values, draw):
    whole, feature = build(values, "x")
    whole.validate(full=True)
    assert whole.to_pylist() == values
    at = draw.draw(st.integers(1, len(values) - 1))
    (first, a), (second, b) = build(values[:at], "x"), build(values[at:], "x")
    assert widen(a, b, "x") == feature
    joined = pa.concat_arrays([cast_exactly(first, feature, "x"), cast_exactly(second, feature, "x")])
    assert serialised(cast_exactly(joined, feature, "x")) == serialised(cast_exactly(whole, feature, "x"))
    assert serialised(cast_exactly(whole[at:], feature, "x")) == serialised(cast_exactly(second, feature, "x"))


def test_what_lies_under_a_null_does_not_reach_the_bytes():
    mask = pa.array([False, True])
    hiding = pa.StructArray.from_arrays(
        [pa.array([1, 7]), pa.array(["a", "secret"]), pa.array([[1], [2, 3]])], ["n", "s", "l"], mask=mask
    )
    feature = feature_of(hiding.type)
    assert serialised(cast_exactly(hiding, feature, "x")) == serialised(
        cast_exactly(pa.array(hiding.to_pylist()), feature, "x")
    )


@pytest.mark.parametrize("values", [[True, 1.5], [1, True], ["a", b"a"], [[1], "a"], [{"a": 1}, {"a": "1"}]])
def test_no_value_is_retyped_to_suit_its_neighbours(values):
    with pytest.raises(TypeConflict):
        build(values, "x")


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [2**64], [2**63, -1], ["\ud800"], [{1: 2}]])
def test_what_cannot_be_stored_exactly_is_refused(values):
    with pytest.raises(BadValue):
        build(values, "x")


@pytest.mark.parametrize(
    ("first", "second", "wider"),
    [
        ("int8", "uint8", "int16"),
        ("int32", "float32", "float64"),
        ("float16", "float32", "float32"),
        ("string", "large_string", "large_string"),
        ("timestamp[s]", "timestamp[us]", "timestamp[us]"),
        ("decimal128(5, 2)", "decimal128(4, 3)", "decimal128(6, 3)"),
    ],
)
def test_types_widen_in_either_order(first, second, wider):
    assert widen(value(first), value(second), "x") == widen(value(second), value(first), "x") == value(wider)


def test_features_survive_our_own_form_of_them():
    features = datasets.Features(
        audio=datasets.Audio(sampling_rate=8000, decode=False),
        label=datasets.ClassLabel(names=["a"]),
        grid=datasets.Array2D((None, 2), "float32"),
        _type={"_type": datasets.List(datasets.Image(), length=2)},
        when=datasets.Value("timestamp[ms, tz=UTC]"),
    )
    ours = declared(features)
    assert (
        features_of(features.arrow_schema) == ours and datasets.Features.from_arrow_schema(schema_of(ours)) == features
    )
    assert [arrow_type(feature) for feature in ours.values()] == [field.type for field in features.type]


def test_row_sizes_ignore_chunking():
    table = pa.table({"a": [["x" * n] * n for n in range(9)], "b": np.arange(9)})
    assert buffers.row_bytes(pa.concat_tables([table[:4], table[4:]])).tolist() == [n * (n + 4) + 12 for n in range(9)]
