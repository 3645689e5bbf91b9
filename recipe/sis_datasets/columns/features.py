"""Column types in the JSON form of `datasets.Features`, handled without importing `datasets`."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import pyarrow as pa

from ..errors import DataError, SpecError, TypeConflict

Feature = dict[str, Any]
Features = dict[str, Feature]

MEDIA = ("Audio", "Image", "Video", "Pdf", "Nifti", "Mesh")
LISTS = ("List", "LargeList")
MEDIA_STORAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_RENAMED = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}
_RENAMED |= {"date64[ms]": "date64", "string_view": "string", "binary_view": "binary"}


def value(dtype: str) -> Feature:
    return {"dtype": dtype, "_type": "Value"}


def list_of(item: Feature) -> Feature:
    return {"feature": item, "_type": "List"}


NULL, STRING, BINARY, INT64, FLOAT64 = map(value, ("null", "string", "binary", "int64", "float64"))
AUDIO: Feature = {"_type": "Audio"}


def kind(feature: Feature) -> str:
    name = feature.get("_type")
    return name if isinstance(name, str) else "struct"


def holds(feature: Feature, kinds: Iterable[str]) -> bool:
    """Whether a feature of one of `kinds` occurs at any depth."""
    name = kind(feature)
    if name == "struct":
        return any(holds(item, kinds) for item in feature.values())
    return holds(feature["feature"], kinds) if name in LISTS else name in kinds


def leaves(feature: Feature) -> int:
    """How many columns of plain values it takes to store a feature, or all features."""
    name = kind(feature)
    if name == "struct":
        return max(sum(map(leaves, feature.values())), 1)
    return leaves(feature["feature"]) if name in LISTS else 1


def show(feature: Feature) -> str:
    name = kind(feature)
    if name == "struct":
        return "{" + ", ".join(f"{key}: {show(item)}" for key, item in feature.items()) + "}"
    if name in LISTS:
        return f"list of {show(feature['feature'])}"
    details = ", ".join(f"{key}={item}" for key, item in feature.items() if key != "_type")
    return feature["dtype"] if name == "Value" else f"{name}({details[:80]})"


def normal(feature: Any) -> Feature:
    """One spelling for what the releases of `datasets` spell in several ways."""
    if isinstance(feature, list):
        return list_of(normal(feature[0]))
    name = kind(feature)
    if name == "struct":
        return {key: normal(item) for key, item in feature.items()}
    if name == "Value":
        return value(_RENAMED.get(feature["dtype"], feature["dtype"]))
    if name in (*LISTS, "Sequence"):
        item = normal(feature["feature"])
        length = {"length": feature["length"]} if feature.get("length", -1) >= 0 else {}
        if name == "Sequence" and kind(item) == "struct":
            return {key: {"feature": inner, **length, "_type": "List"} for key, inner in item.items()}
        return {"feature": item, **length, "_type": "LargeList" if name == "LargeList" else "List"}
    kept = {
        k: v for k, v in feature.items() if v is not None and k not in ("id", "mono") and (k, v) != ("decode", True)
    }
    return json.loads(json.dumps(kept))


def declared(features: Any) -> Features | None:
    """The user's `features`: a `Features`, a dict of feature objects, or a function that returns either."""
    features = features() if callable(features) else features
    if features is None:
        return None
    if not isinstance(features, dict):
        raise SpecError(f"features must be a datasets.Features or a function that returns one, not {features!r}")
    import datasets

    return {name: normal(feature) for name, feature in datasets.Features(features).to_dict().items()}


def arrow_type(feature: Feature) -> pa.DataType:
    name = kind(feature)
    if name == "Value":
        return _value_type(feature["dtype"])
    if name == "struct":
        return pa.struct({key: arrow_type(item) for key, item in feature.items()})
    if name == "List":
        return pa.list_(arrow_type(feature["feature"]), feature.get("length", -1))
    if name == "LargeList":
        return pa.large_list(arrow_type(feature["feature"]))
    if name in MEDIA:
        return MEDIA_STORAGE
    if name == "ClassLabel":
        return pa.int64()
    if name == "Json":
        return pa.json_()
    import datasets

    return datasets.Features.from_dict({"column": feature}).type.field(0).type


@lru_cache
def _value_type(dtype: str) -> pa.DataType:
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", dtype):
        return pa.timestamp(found[1], found[2])
    if found := re.fullmatch(r"(decimal\d+)\((\d+), *(-?\d+)\)", dtype):
        return getattr(pa, found[1])(int(found[2]), int(found[3]))
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", dtype):
        return pa.binary(int(found[1]))
    return pa.type_for_alias(dtype)


def feature_of(dtype: pa.DataType, stated: Feature | None = None) -> Feature:
    """The feature for an Arrow type. `stated` is what the file's metadata says, and counts where it fits."""
    stated = stated or {}
    name = kind(stated)
    if pa.types.is_dictionary(dtype):
        return feature_of(dtype.value_type, stated)
    if isinstance(dtype, pa.JsonType):
        return stated if name == "Json" else {"_type": "Json"}
    if isinstance(dtype, pa.BaseExtensionType):
        if name == "struct" and hasattr(dtype, "ndims"):
            return {"shape": list(dtype.shape), "dtype": dtype.value_type, "_type": f"Array{dtype.ndims}D"}
        return feature_of(dtype.storage_type, stated)
    if name not in ("Value", "struct", *LISTS) and _fits(dtype, name):
        return stated
    if pa.types.is_struct(dtype):
        if len({f.name for f in dtype}) < dtype.num_fields:
            raise DataError(f"a field name occurs twice in {dtype}")
        return {f.name: feature_of(f.type, stated.get(f.name) if name == "struct" else None) for f in dtype}
    if pa.types.is_map(dtype):
        return list_of({"key": feature_of(dtype.key_type), "value": feature_of(dtype.item_type)})
    if isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item = feature_of(dtype.value_type, stated["feature"] if name in LISTS else None)
        if pa.types.is_fixed_size_list(dtype):
            return {"feature": item, "length": dtype.list_size, "_type": "List"}
        return {"feature": item, "_type": "LargeList" if pa.types.is_large_list(dtype) else "List"}
    if pa.types.is_nested(dtype) or pa.types.is_interval(dtype):
        raise TypeConflict(f"`datasets` has no type for {dtype}. Leave the column out with columns=[...]")
    text = re.sub(r"^decimal(32|64)\(", "decimal128(", str(dtype))
    return value(_RENAMED.get(text, text))


def _fits(dtype: pa.DataType, name: str) -> bool:
    if name in MEDIA:
        return pa.types.is_struct(dtype) and {f.name for f in dtype} <= {"bytes", "path"}
    if name == "ClassLabel":
        return pa.types.is_integer(dtype)
    return pa.types.is_string(dtype) if name == "Json" else pa.types.is_nested(dtype)


def features_of(schema: pa.Schema) -> Features:
    try:
        info = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info") or {}
        stated = normal(info.get("features") or {})
    except (ValueError, AttributeError, KeyError, TypeError) as error:
        raise DataError(f"the features in the file's metadata are damaged: {error}") from error
    features: Features = {}
    for column in schema:
        if column.name in features:
            raise DataError(f"the column {column.name!r} occurs twice")
        try:
            features[column.name] = feature_of(column.type, stated.get(column.name))
        except DataError as error:
            raise error.within(f"column {column.name!r}") from None
    return features


def schema_of(features: Features) -> pa.Schema:
    """The Arrow schema, with the metadata that `datasets` and RETURNN look for."""
    fields = {name: arrow_type(feature) for name, feature in features.items()}
    return pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})


def same(first: Features | None, second: Features | None) -> bool:
    """Equal, and in the same order at every depth."""
    if first is second or first is None or second is None:
        return first is second
    if list(first) == list(second) and all(map(operator.is_, first.values(), second.values())):
        return True
    return json.dumps(first) == json.dumps(second)
