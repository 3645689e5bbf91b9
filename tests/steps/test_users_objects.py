import pytest

from sis_datasets import SisDatasetsError
from support import data


class Tagger:
    """Has attributes that our own functions have too, with other meanings."""

    _version = 1
    _get_ready = True
    _column_types = ("tag",)
    keeps = "everything"
    column = duration_column = ("n", ["m"])

    def __init__(self, config):
        self.config = config

    def __call__(self, batch):
        return {"tag": [f"{self.config.mark}{n}" for n in batch["n"]]}


class Lenient(dict):
    __getattr__ = dict.get


class Strict(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize("config", [Lenient, Strict])
def test_an_attribute_with_one_of_our_names_is_the_users_own(tmp_path, run, config):
    files = data.write(tmp_path / "in", {"a.jsonl": '{"n": 1}\n{"n": 2}\n'})
    out = run("json", files, map_func=Tagger(config(mark="#")), map_opts={"batched": True})
    assert data.table_of(out / "dataset").to_pydict() == {"n": [1, 2], "tag": ["#1", "#2"]}
    with pytest.raises(SisDatasetsError, match="map_func"):
        run("json", files, out=out, map_func=Tagger(config(mark="@")), map_opts={"batched": True})


class Proxy:
    """Has every public attribute, as a client of a remote model does."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return Proxy()

    def __call__(self, row):
        return {"twice": 2 * row["n"]}


def test_an_object_with_every_attribute_is_a_function(tmp_path, run):
    out = run("json", data.write(tmp_path / "in", {"a.jsonl": '{"n": 4}\n'}), map_func=Proxy())
    assert data.table_of(out / "dataset").to_pydict() == {"n": [4], "twice": [8]}
