from support import data


class Tagger:
    """Has attributes that our own functions have too, with other meanings."""

    _version = 1
    _get_ready = True
    _column_types = ("tag",)
    keeps = "everything"

    def __call__(self, batch):
        return {"tag": [f"#{n}" for n in batch["n"]]}


def test_an_attribute_with_one_of_our_names_is_the_users_own(tmp_path, run):
    files = data.write(tmp_path / "in", {"a.jsonl": '{"n": 1}\n{"n": 2}\n'})
    out = run("json", files, map_func=Tagger(), map_opts={"batched": True})
    assert data.table_of(out / "dataset").to_pydict() == {"n": [1, 2], "tag": ["#1", "#2"]}
