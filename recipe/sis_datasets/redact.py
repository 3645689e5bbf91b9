"""
Names of sources that are safe to log and to store.

What is surely a secret is left out, so that it may be renewed between two runs. What only may be one stands in a short
digest, so that a change of it is still noticed.
"""

from __future__ import annotations

import hashlib
import re

from . import formats

_URL = re.compile(r"(?P<scheme>\b[a-z][\w+]*://)(?:[^/\s'\"?#]+@|[^/\s@'\"]+@)?(?P<rest>[^\s'\"]*)")
_SIGNING = re.compile(
    r"(?i)x-amz-.*|x-goog-.*|sig|signature|((access|auth|api|id|session)[-_]?)?token|secret|credential|expires|policy"
    r"|auth(orization)?|password|api[-_]?key|key-pair-id|awsaccesskeyid|googleaccessid"
)
_SIGNING_IN_AZURE = re.compile(r"s[eiprstv]|spr|sip|srt|sk[a-z]{1,3}")  # beside `sig`
_SIGNING_BEFORE_3 = re.compile(
    r"(?i).*(x-amz-|x-goog-|sig|token|secret|credential|expires|policy|auth|password|key).*|s[a-z]{1,4}"
)
_SESSION = re.compile(r"(?i);jsessionid=[^/]*")

_WORDS, _VALUE = "token|secret|password|api[-_]?key|access[-_]?key", r"[^\s'\"&]+"
_OTHER_STARTS = r"\b(?:bearer|basic)[ :]+|--(?:token|password|user|oauth2-bearer)[ =]|curl\b[^|;]*? -u ?"
_HUB_TOKEN = r"\bhf_[A-Za-z0-9]{16,}"
_SURE = re.compile(rf"(?i)({_OTHER_STARTS}|(?:{_WORDS})(?:=|: ?)){_VALUE}|{_HUB_TOKEN}")
_LIKELY = re.compile(rf"(?i)({_OTHER_STARTS}|(?:{_WORDS})\w*(?:=|: ?)){_VALUE}|{_HUB_TOKEN}")
_COOKIE = re.compile(
    r"(?i)(\bcookie: ?|--cookie[ =]['\"]?|curl\b[^|;]*? -b ?['\"]?)[^'\"\s;]+(?:; ?[^'\"\s;=]+=[^'\"\s;]*)*"
)
_QUERY = re.compile(r"(/[^\s?]*\?)[\w.-]+=[^\s'\"]*")  # of a request, as `curl -v` shows it

# No pattern finds every secret in a command. So its name keeps only the words that are known to be harmless.
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s|&;<>()])+|[|&;<>()]+""")
_ENDINGS = "tar|t?gz|bz2|xz|zst|lz4|zip|jsonl?|[ct]sv|txt|parquet|arrow|ark|wav|flac|sph|mp[34]|ogg|opus|m4a|webm|sh|py"
_HARMLESS = re.compile(
    rf"-[A-Za-z]{{0,4}}|--[a-z][a-z-]*|\d{{1,5}}(\.\d+)?|\$\w+|\$\{{\w+\}}|\*\*\*|cat|cp|s3|trim|speed|{_ENDINGS}"
    rf"|(?i:['\"]?(?!-)[\w./~+*{{}},-]+\.({_ENDINGS})['\"]?)|['\"]?[a-z][\w+]*://[^\s'\"]*['\"]?"
)
_PROGRAM = re.compile(r"[\w./+-]+")
_NAMED_COMMAND = re.compile(r"(?s).*\*\*\*.* #[0-9a-f]{8}")


def redact(text: str) -> str:
    """`text` without tokens, passwords, cookies and URL queries."""
    text = _URL.sub(_plain_url, text)
    if "://" in text and " " not in text and not text.startswith("pipe:"):
        return text
    return _masked(text, _LIKELY) if formats.follows_0_2() else _masked(text, _LIKELY, _COOKIE, _QUERY)


def public_name(location: str) -> str:
    """The name under which a source is stored. Local paths stay as they are, and so does a name."""
    if location.startswith("pipe:") and not formats.follows_0_2():
        is_name = _NAMED_COMMAND.fullmatch(location)
        return location if is_name else "pipe:" + _public_command(location.removeprefix("pipe:"))
    return redact(location) if "://" in location or location.startswith("pipe:") else location


def _masked(text: str, *patterns: re.Pattern[str]) -> str:
    for pattern in patterns:
        text = pattern.sub(lambda found: f"{found[1] or ''}***", text)
    return text


def _public_command(command: str) -> str:
    starts_program = True

    def shown(found: re.Match[str]) -> str:
        nonlocal starts_program
        word, may_be_program = found[0], starts_program
        if word[0] in "|&;<>()":
            starts_program = word[-1] in "|&;("
            return word
        starts_program = starts_program and "=" in word
        return word if _HARMLESS.fullmatch(word) or (may_be_program and _PROGRAM.fullmatch(word)) else "***"

    steady = _masked(_URL.sub(_plain_url, command), _SURE, _COOKIE)
    name = _SHELL_WORD.sub(shown, steady)
    return name if name == steady else f"{name} #{_digest(steady)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _plain_url(found: re.Match[str]) -> str:
    scheme, rest = found["scheme"], found["rest"]
    if not scheme.startswith("http"):
        return scheme + rest
    path, _, query = rest.partition("?")
    path = path if formats.follows_0_2() else _SESSION.sub("", path)
    if re.fullmatch(r"[0-9a-f]{8}", query):
        return f"{scheme}{path}?{query}"
    parts = [(part.split("=")[0], part) for part in query.split("&") if part]
    signing = [_SIGNING, _SIGNING_IN_AZURE] if "sig" in dict(parts) else [_SIGNING]
    signing = [_SIGNING_BEFORE_3] if formats.follows_0_2() else signing
    kept = "&".join(part for name, part in parts if not any(pattern.fullmatch(name) for pattern in signing))
    return scheme + path + (f"?{_digest(kept)}" if kept else "")
