"""What counts as a job's code. Each case is a set of modules with one spot that is filled in two ways."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import data

SCRIPT = """
import importlib, json, sys
from sis_datasets.describe import Description
from sis_datasets.reach import Reach

def parts(folder):
    before = set(sys.modules)
    sys.path.insert(0, folder)
    description, reach = Description(), Reach()
    description.text(importlib.import_module("mine").f)
    reach.add(description.met)
    sys.path.pop(0)
    for name in [name for name in set(sys.modules) - before if name.startswith(("mine", "other", "pack"))]:
        del sys.modules[name]
    return reach.parts

print(json.dumps({folder: parts(folder) for folder in sys.argv[1:]}))
"""
USES_G = "def f(row):\n    return g(row)\n"
G = "def g(row):\n    return @\n"

CHANGES = {
    "an imported function": ({"mine": f"from other import g\n{USES_G}", "other": G}, "other.g"),
    "a module's function": ({"mine": "import other\ndef f(row):\n    return other.g(row)", "other": G}, "other.g"),
    "an import inside": ({"mine": "def f(row):\n    from other import g\n    return g(row)", "other": G}, "other:g"),
    "a module that is never imported here": (
        {
            "mine": "def f(row):\n    import other\n    return other.h()",
            "other": f"1 / 0\n{G}def h():\n    return g(0)",
        },
        "other:g",
    ),
    "a package": (
        {
            "mine": "def f(row):\n    import pack\n    return pack.g(row)",
            "pack/__init__": "from .inner import *",
            "pack/inner": G,
        },
        "pack.inner:g",
    ),
    "a star import": ({"mine": "from other import *\ndef f(row):\n    return V", "other": "V = [@]"}, "V"),
    "a dict in lower case": ({"mine": "rules = {'a': @}\ndef f(row):\n    return rules"}, "mine.rules"),
    "a dict's order": ({"mine": "R = dict.fromkeys([@, 3 - @])\ndef f(row):\n    return R"}, "mine.R"),
    "a later update": ({"mine": "R = {}\nR.update(a=@)\ndef f(row):\n    return R"}, "mine.R"),
    "a pattern's flags": ({"mine": "import re\nP = re.compile('a', 8 * @)\ndef f(row):\n    return P"}, "mine.P"),
    "a table that the module reads": (
        {
            "mine": "W = open(__file__.replace('mine.py', 'other.py')).read().split()\nf = lambda: W",
            "other": "@",
        },
        "mine.W",
    ),
    "a library's object": ({"mine": "import decimal\nD = decimal.Context(@)\ndef f(row):\n    return D"}, "mine.D"),
    "a cached function": ({"mine": f"import functools\n@@functools.lru_cache\n{G}{USES_G}"}, "mine.g"),
    "a registry": ({"mine": f"R = []\n{G}R.append(g)\ndef f(row):\n    return R[0](row)"}, "mine.g"),
    "getattr": ({"mine": "import other\ndef f(row):\n    return getattr(other, row)", "other": G}, "other.g"),
    "a base class": (
        {
            "mine": "import other\nclass F(other.B):\n    def __call__(self, row):\n        return self.v\nf = F()",
            "other": "class B:\n    @@property\n    def v(self):\n        return @",
        },
        "other.B",
    ),
    "a class's constant": ({"mine": "class F:\n    v = @\n    def __call__(self, row):\n        pass\nf = F()"}, "F"),
    "a global object": ({"mine": "class N:\n    pass\nn = N()\nn.v = @\ndef f(row):\n    return n.v"}, "mine.n"),
    "a partial's argument": ({"mine": f"import functools\n{G}f = functools.partial(map, g)"}, "mine.g"),
    "import_module": (
        {"mine": "import importlib\nf = lambda row: importlib.import_module(f'pack.{row}').g(row)", "pack/de": G},
        "pack.de:g",
    ),
    "a folder that is added to the path": (
        {
            "mine": "import sys\nT = __file__[:-7] + 'tools'\ndef f():\n  sys.path.append(T)\n  from other import g",
            "tools/other": G,
        },
        "other:g",
    ),
    "an imported class's attribute": (
        {"mine": "from other import B\nB.v = @\nf = lambda: B", "other": "class B: v = 0"},
        "B",
    ),
    "singledispatch": (
        {"mine": f"import functools\n@@functools.singledispatch\ndef h(x): pass\n@@h.register(int)\n{G}f = lambda: h"},
        "mine.g",
    ),
    "subclasses": ({"mine": "class B: pass\nclass C(B): v = @\nf = lambda: B.__subclasses__()"}, "mine.C"),
    "a table that is also a cache": (
        {
            "mine": "import other\nT = {}\nT.update(vars(other)['V'])\ndef f(row):\n    T[row] = 1",
            "other": "V = {'a': @}",
        },
        "mine.T",
    ),
    "a huge number": ({"mine": "BIG = @ << 20_000\ndef f(row):\n    return BIG"}, "mine.BIG"),
    "the order of lambdas": ({"mine": "a = lambda: 1\nb = lambda: 2\nf = [a, b][::3 - 2 * @]"}, "<lambda>"),
}
NO_CHANGES = {
    "comments and layout": {"mine": "# @\ndef f(row):\n    return (\n1)  # @"},
    "a docstring and annotations": {"mine": "def f(row: 'a@') -> @:\n    'Does @.'\n    return row"},
    "another function": {"mine": "import other\ndef f(row):\n    return other.h", "other": f"{G}def h():\n    pass"},
    "another name of an import": {"mine": "from other import g, v@\n" + USES_G, "other": "v1 = v2 = g = print"},
    "a local of a global's name": {"mine": f"{G}def f(row):\n    g = row.g\n    return g"},
    "a cache": {"mine": "C = {}\ndef f(row):\n    C[row] = 1\nf(@)"},
    "a model that is loaded once": {"mine": "M = None\ndef f(row):\n    global M\n    M = M or row\nf(@)"},
    "a script's block in an imported module": {"mine": "S = 0\nf = lambda: S\nif __name__ == '__main__':\n    S = @"},
    "a closure's other flags": {
        "mine": "import argparse\ndef main(a):\n    return lambda: a.lang\nf = main(argparse.Namespace(n=@, lang=0))"
    },
    "the time": {"mine": "import time\nT = time.time()\ndef f(row):\n    return T"},
    "the folder": {"mine": "import os\nHERE = os.path.dirname(__file__)\ndef f(row):\n    return HERE"},
    "the task's number": {
        "mine": "import os\nexec('os.environ[\"RANK\"] = \"@\"')\nR = os.getenv('RANK')\nf = lambda: R"
    },
    "a script's other flags": {
        "mine": "import argparse\nargs = argparse.Namespace(bucket=@, lang='de')\ndef f(row):\n    return args.lang"
    },
}
EVERYTHING = """
import dataclasses, enum, functools, re, typing
WORDS, P = {"b", "a", "c"}, re.compile("|".join({"x", "y", "z"}))
class Kind(enum.Enum):
    A = 1
class Pair(typing.NamedTuple):
    a: int = 1
@dataclasses.dataclass
class F:
    scale: float = 0.5
    def __call__(self, row, *rest, sep=" "):
        with open(row) as lines:
            kept = [f"{line!r:>{self.scale}} ä" for line in lines if line not in WORDS and P.match(line)]
        return sorted(kept, key=lambda line: -len(line)), Kind.A, Pair()
f = functools.partial(F(), sep=",")
"""


def parts_of(folders, python=sys.executable, **env):
    env = {**os.environ, "PYTHONPATH": str(data.ROOT / "recipe"), "PYTHONDONTWRITEBYTECODE": "1", **env}
    done = subprocess.run([python, "-c", SCRIPT, *map(str, folders)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(json.loads(done.stdout).values())


@pytest.fixture(scope="module")
def differences(tmp_path_factory):
    cases, folders = {**{name: case for name, (case, _) in CHANGES.items()}, **NO_CHANGES}, []
    for modules in cases.values():
        for value in "12":
            folders.append(tmp_path_factory.mktemp("code"))
            filled = ("@".join(part.replace("@", value) for part in text.split("@@")) for text in modules.values())
            data.write(folders[-1], {f"{name}.py": text for name, text in zip(modules, filled)})
    found = parts_of(folders)
    pairs = zip(cases, found[::2], found[1::2])
    return {name: [key for key in {**one, **two} if one.get(key) != two.get(key)] for name, one, two in pairs}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_found_and_named(differences, name):
    assert any(CHANGES[name][1] in part for part in differences[name]), differences[name]


@pytest.mark.parametrize("name", NO_CHANGES)
def test_a_harmless_edit_is_no_change(differences, name):
    assert differences[name] == []


def test_the_digests_are_the_same_in_every_process_and_version_of_python(tmp_path):
    data.write(tmp_path, {"mine.py": EVERYTHING})
    named = filter(None, (shutil.which(f"python3.{minor}") for minor in range(10, 15)))
    pythons = [
        sys.executable,
        *(path for path in named if not subprocess.run([path, "-V"], capture_output=True).returncode),
    ]
    found = [parts_of([tmp_path], python, PYTHONHASHSEED=str(seed))[0] for seed, python in enumerate(pythons * 2)]
    assert all(parts == found[0] for parts in found) and {"mine.F.__call__", "mine.WORDS", "mine.P"} <= found[0].keys()
