"""No secret of a URL or a command is in a finished output, and until then only its owner can read it."""

import functools
import json
import stat
from http.server import SimpleHTTPRequestHandler

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets import SisDatasetsError, open_dataset, prepare
from sis_datasets.redact import public_name, redact
from support import data
from support.servers import serving
from support.speech import jsonl

SECRET = "0pen5esame"
COMMANDS = [
    'curl -H "Cookie: id=SECRET; other=SECRET" https://host/a.tar',
    "curl -H 'X-Site-Pass: SECRET' -b id=SECRET https://me:p@SECRET@host/a.tar?sig=SECRET | zcat",
    "KEY=SECRET fetch --key=SECRET -pSECRET a.tar",
    "sshpass -p SECRET ssh host cat a.tar",
    'echo "SECRET" | openssl enc -d -pass stdin -in a.tar',
]


def holding_it(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_name_has_its_file_and_no_secret(command):
    name = public_name("pipe:" + command.replace("SECRET", SECRET))
    assert SECRET not in name and "a.tar" in name


@given(st.lists(st.sampled_from(" ".join([*COMMANDS, "; & $(x) #12345678 \\ '"]).split()), max_size=8))
def test_a_name_stays_what_it_is(words):
    name = public_name("pipe:" + " ".join(words))
    assert public_name(name) == name


def test_plain_commands_keep_their_names_and_hidden_words_tell_others_apart():
    for plain in ("pipe:curl -fsSL https://host/a.tar | zcat", "pipe:sph2pipe -f wav -p -c 1 /corpus/a.sph"):
        assert public_name(plain) == plain
    for command in ("fetch {}", "LANG={} bash get", "dump --tokenizer={}", "curl 'http://host/get?key={}&sig=1'"):
        assert public_name("pipe:" + command.format("one")) != public_name("pipe:" + command.format("two"))


@pytest.mark.parametrize("query", ["shard=1", "split=dev", "author=me", "key=a.wav", "se=1"])
def test_a_query_that_is_no_signature_tells_two_files_apart(query):
    assert public_name(f"https://host/get?{query}") != public_name(f"https://host/get?{query}x")


@pytest.mark.parametrize("signed", ["?X-Amz-Date={0}&X-Amz-Signature={0}", "?sp=r&se={0}&sig={0}", ";jsessionid={0}"])
def test_a_url_that_is_signed_anew_keeps_its_name(signed):
    assert {public_name("https://host/a.tar" + signed.format(n)) for n in range(2)} == {"https://host/a.tar"}


def test_a_request_that_a_program_prints_loses_its_query():
    assert redact(f"> GET /a.wav?X-Amz-Signature={SECRET} HTTP/1.1") == "> GET /a.wav?*** HTTP/1.1"


def test_a_pipe_resumes_with_a_new_cookie_and_may_end_early(tmp_path, run):
    data.write(tmp_path, {"fetch.sh": "yes '{\"n\": 1}'"})
    for cookie in (SECRET, "renewed"):
        source = f"pipe:LC_ALL=C bash {tmp_path}/fetch.sh -H 'Cookie: id={cookie}' --site-key {SECRET} | head -n 3"
        assert open_dataset(run("json", source, out=tmp_path / "out")).to_dict() == {"n": [1, 1, 1]}
    assert not holding_it(tmp_path / "out")


def test_a_manifests_signatures_are_private_renewable_and_gone_at_the_end(tmp_path):
    clips, valid = {f"{n}.wav": data.clip(seed=n) for n in range(2)}, []
    data.write(tmp_path / "served", clips)

    class Signed(SimpleHTTPRequestHandler):
        def send_head(self):
            query = dict(part.split("=") for part in self.path.partition("?")[2].split("&") if part)
            self.path = f"/{query.get('key')}"
            return super().send_head() if query.get("sig") == valid[-1] else self.send_error(403)

        def log_message(self, *_):
            pass

    out, options = tmp_path / "out", {"data_files": str(tmp_path / "m.json"), "split": "train"}
    again = functools.partial(prepare, "nemo", out=out, load_dataset_opts=options, concurrent=2, num_proc=1)
    with serving(functools.partial(Signed, directory=tmp_path / "served")) as url:
        for bucket in range(2):
            valid.append(f"{SECRET}{bucket}")
            lines = [{"id": name, "audio_filepath": f"{url}/get?key={name}&sig={valid[-1]}"} for name in clips]
            data.write(tmp_path, {"m.json": jsonl(*lines)})
            again(only_buckets=[bucket])
            assert [stat.S_IMODE(path.stat().st_mode) for path in holding_it(out)] == [0o600] * (1 - bucket)
        again(only_buckets=[0], restart=True)
    audio = open_dataset(out).with_format("arrow")["audio"]
    assert [value["bytes"] for value in audio[:].to_pylist()] == list(clips.values()) and not holding_it(out)


def test_a_manifests_command_leaves_no_secret_even_where_it_fails(tmp_path):
    data.write(tmp_path, {"a.wav": data.clip(), "wav.scp": "".join(f"{n} K={SECRET} cat {n}.wav |\n" for n in "ab")})
    options = {"allow_commands": True, "audio_root": str(tmp_path)}
    again = functools.partial(prepare, tmp_path, out=tmp_path / "out", load_dataset_opts=options, num_proc=1)
    with pytest.raises(SisDatasetsError, match="cat b.wav") as failure:
        again()
    again(on_error="skip", max_bad_rows=1)
    assert json.loads((tmp_path / "out/stats.json").read_text())["rows"] == 1
    assert not holding_it(tmp_path / "out") and SECRET not in str(failure.value)
