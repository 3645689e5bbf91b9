"""What the real Hub, its library's cache, mirrors and proxies do."""

import hashlib
import json
import ssl
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from shutil import which

import pytest

from sis_datasets import RetryPolicy, SourceError, open_dataset, open_stream
from sis_datasets.transport import settings
from support import data
from support.hub import COMMIT, REPO
from support.servers import serving

QUICK = RetryPolicy(max_wait=0.05, give_up_after=5)
URL = f"hf://datasets/{REPO}/part-000.parquet"


@pytest.fixture
def repo(tmp_path):
    data.numbered_parquet(tmp_path / "repo", 3, 2)
    return tmp_path / "repo"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def test_every_request_for_a_body_names_its_last_byte(repo, serve, run):
    hub = serve(repo, "drop")
    run(REPO, retry=QUICK)
    open_stream(f"{hub.url}/plain/part-000.parquet").read()
    assert len(hub.asked) > 3 and all(asked and asked[-1].isdigit() for _, asked in hub.asked)


def test_an_expired_login_is_refreshed_by_the_library(repo, serve, home):
    stored = f"[me]\nhf_token = hf_oauth_old\nrefresh_token = r\nexpires_at = {int(time.time()) - 60}\n"
    data.write(home, {"token": "hf_oauth_old", "stored_tokens": stored})
    serve(repo, token="hf_oauth_new")
    assert open_stream(URL).read() == (repo / "part-000.parquet").read_bytes()
    assert (home / "token").read_text() == "hf_oauth_new"


def test_after_a_401_the_library_is_asked_again(repo, serve, monkeypatch):
    serve(repo, token="hf_new")
    tokens = iter(["hf_old", "hf_new"])
    monkeypatch.setattr("huggingface_hub.get_token", lambda: next(tokens))
    assert open_stream(URL).read() == (repo / "part-000.parquet").read_bytes()


@pytest.mark.parametrize(
    "status, code, reason, advice",
    [
        (401, None, "Invalid credentials", "does not accept the token"),
        (403, "GatedRepo", "Your request awaits a review", "gated"),
        (403, None, "Access to this resource is disabled", "has no access"),
        (404, "RevisionNotFound", "Invalid rev id", "Check the name"),
    ],
)
def test_the_hubs_reason_is_shown(repo, serve, status, code, reason, advice):
    serve(repo).refusal = status, {"X_Error_Code": code, "X_Error_Message": reason}
    with pytest.raises(SourceError, match=f"{status}.*{reason}.*{advice}"):
        open_stream(URL, token="hf_some")


def test_a_listing_stays_on_the_mirror(repo, serve, run):
    serve(repo, page=1).link_host = "http://upstream.invalid"
    assert len(open_dataset(run(REPO, retry=QUICK))) == 6


@pytest.mark.parametrize(
    "name, below", [("HF_HUB_CACHE", ""), ("HUGGINGFACE_HUB_CACHE", ""), ("XDG_CACHE_HOME", "huggingface/hub")]
)
def test_the_librarys_variables_count_also_when_set_after_its_import(tmp_path, monkeypatch, name, below):
    settings.hub_cache()
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv("BASE", str(tmp_path))
    monkeypatch.setenv(name, "$BASE/cache")
    assert settings.hub_cache() == tmp_path / "cache" / below


def downloaded(home, contents, wanted, *, tree):
    """The cache as huggingface_hub 2 leaves it, with each repo's blob linked to a shared one."""
    repo, listing = home / "hub/datasets--lab--corpus", {}
    data.write(repo, {"refs/main": COMMIT, "blobs/.keep": ""})
    for number, (name, content) in enumerate(contents.items()):
        sha256 = hashlib.sha256(content.encode()).hexdigest()
        listing[name] = {"size": len(content), "blob_id": "0" * 40, "lfs_sha256": sha256}
        if name in wanted:
            (shared,) = data.write(home, {f"hub/blobs/ab/{number:064x}": content})
            (repo / "blobs" / sha256).symlink_to(shared)
            (repo / "snapshots" / COMMIT).mkdir(parents=True, exist_ok=True)
            (repo / "snapshots" / COMMIT / name).symlink_to(f"../../blobs/{sha256}")
    if tree:
        data.write(repo, {f"trees/{COMMIT}.json": json.dumps({"format_version": 1, "files": listing})})


SPLITS = {"train-0.jsonl": '{"n": 0}', "train-1.jsonl": '{"n": 1}', "test-0.jsonl": '{"n": 2}'}


@pytest.mark.parametrize("tree", [False, True])
def test_offline_a_split_that_was_downloaded_whole_is_read(home, run, monkeypatch, tree):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    downloaded(home, SPLITS, ["train-0.jsonl", "train-1.jsonl"], tree=tree)
    assert list(open_dataset(run(REPO))["n"]) == [0, 1]


@pytest.mark.parametrize("missing", ["train-1.jsonl", "README.md"])
def test_offline_a_partial_download_is_refused(home, run, monkeypatch, missing):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    contents = SPLITS | {"README.md": "A card"}
    downloaded(home, contents, contents.keys() - {missing}, tree=True)
    with pytest.raises(SourceError, match=missing):
        run(REPO, on_error="skip")


def test_offline_a_gap_in_numbered_names_is_refused_without_a_listing(home, run, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    contents = {f"train-0000{n}-of-00003.jsonl": json.dumps({"n": n}) for n in range(3)}
    downloaded(home, contents, list(contents)[:2], tree=False)
    with pytest.raises(SourceError, match="train-00002-of-00003.jsonl"):
        run(REPO)
    assert list(open_dataset(run(REPO, "train-0000[01]-*"))["n"]) == [0, 1]


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    do_GET = do_CONNECT

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_password_is_not_retried(repo, serve, monkeypatch, caplog, scheme):
    url = serve(repo).plain_urls(".parquet")[0].replace("http", scheme)
    with serving(Proxy) as proxy:
        for name, value in {f"{scheme}_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SourceError, match="proxy refuses.*407.*https_proxy"):
            open_stream(url, retry=QUICK)
    assert "Trying again" not in caplog.text


@pytest.mark.parametrize("scheme", ["socks4", *["socks5"] * (not find_spec("socksio"))])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(repo, serve, monkeypatch, scheme):
    hub = serve(repo)
    monkeypatch.setenv("all_proxy", hub.url.replace("http://", f"{scheme}://me:sesame@"))
    with pytest.raises(SourceError, match="(?i)the proxy cannot be used.*socks") as raised:
        open_stream(URL)
    assert "sesame" not in str(raised.value)


@pytest.mark.skipif(not which("openssl"), reason="needs the openssl program")
def test_the_systems_certificates_are_trusted(tmp_path, monkeypatch):
    class Hello(Proxy):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=site -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serving(Hello, context) as url:
        with pytest.raises(SourceError, match="SSL_CERT_FILE"):
            open_stream(url, retry=QUICK)
        # A test cannot add to the system's store, so it stands in for where OpenSSL finds it.
        monkeypatch.setattr(
            ssl.SSLContext, "set_default_verify_paths", lambda self: self.load_verify_locations(certificate)
        )
        assert open_stream(url, retry=QUICK).read() == b"hi"
