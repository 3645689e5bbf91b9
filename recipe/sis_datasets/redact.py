"""Names of sources that are safe to log and to store."""

from __future__ import annotations

import hashlib
import re

from . import rules

_URL = re.compile(r"(?P<scheme>\b[a-z][\w+]*://)(?:[^/\s'\"?#]+@|[^/\s@'\"]+@)?(?P<rest>[^\s'\"]*)")
_SIGNING = re.compile(r"(?i)x-amz-|x-goog-|sig|token|secret|credential|expires|policy|auth|password|key|^s[a-z]{1,4}=")
_SECRET = re.compile(
    r"(?i)(\b(?:bearer|basic)[ :]+|(?:token|secret|password|api[-_]?key|access[-_]?key)\w*(?:=|: ?)"
    r"|--(?:token|password|user|oauth2-bearer)[ =]|curl\b[^|;]*? -u ?)[^\s'\"&]+|\bhf_[A-Za-z0-9]{16,}"
)
_COOKIE = re.compile(
    r"(?i)(\bcookie: ?|--cookie[ =]['\"]?|curl\b[^|;]*? -b ?['\"]?)[^'\"\s;]+(?:; ?[^'\"\s;=]+=[^'\"\s;]*)*"
)

# No pattern finds every secret in a command. So its name keeps only the words that are known to be harmless.
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s|&;<>()])+|[|&;<>()]+""")
_ENDINGS = "tar|t?gz|bz2|xz|zst|lz4|zip|jsonl?|[ct]sv|txt|parquet|arrow|ark|wav|flac|sph|mp[34]|ogg|opus|m4a|webm|sh|py"
_HARMLESS = re.compile(
    rf"-[A-Za-z]{{0,4}}|--[a-z][a-z-]*|\d{{1,5}}(\.\d+)?|\$\w+|\$\{{\w+\}}|\*\*\*|cat|cp|s3|trim|speed|{_ENDINGS}"
    rf"|(?i:['\"]?(?!-)[\w./~+*{{}},-]+\.({_ENDINGS})['\"]?)|['\"]?[a-z][\w+]*://[^\s'\"]*['\"]?"
)
_PROGRAM = re.compile(r"[\w./+-]+")
_MASKED = re.compile(r"(?s).*\*\*\*.* #[0-9a-f]{8}")


def redact(text: str) -> str:
    """`text` without tokens, passwords, cookies and URL queries."""
    text = _URL.sub(_plain_url, text)
    if "://" in text and " " not in text and not text.startswith("pipe:"):
        return text
    for pattern in (_SECRET,) if rules.before(3) else (_SECRET, _COOKIE):
        text = pattern.sub(lambda found: f"{found[1] or ''}***", text)
    return text


def public_name(location: str) -> str:
    """The name under which a source is stored. Local paths stay as they are, and a name stays what it is."""
    if location.startswith("pipe:") and not rules.before(3):
        is_name = _MASKED.fullmatch(location)
        return location if is_name else "pipe:" + _public_command(redact(location).removeprefix("pipe:"))
    return redact(location) if "://" in location or location.startswith("pipe:") else location


def _public_command(command: str) -> str:
    """A digest stands for the hidden words, so that two commands never share a name."""
    starts_program, has_hidden = True, False

    def shown(found: re.Match[str]) -> str:
        nonlocal starts_program, has_hidden
        word, may_be_program = found[0], starts_program
        if word[0] in "|&;<>()":
            starts_program = word[-1] in "|&;("
            return word
        starts_program = starts_program and "=" in word
        if _HARMLESS.fullmatch(word) or (may_be_program and _PROGRAM.fullmatch(word)):
            return word
        has_hidden = True
        return "***"

    name = _SHELL_WORD.sub(shown, command)
    return f"{name} #{_digest(command)}" if has_hidden else command


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _plain_url(found: re.Match[str]) -> str:
    scheme, rest = found["scheme"], found["rest"]
    if not scheme.startswith("http"):
        return scheme + rest
    path, _, query = rest.partition("?")
    if re.fullmatch(r"[0-9a-f]{8}", query):
        return scheme + rest
    # A digest tells ?id=1 from ?id=2, while a URL that was signed anew keeps its name.
    kept = "&".join(part for part in query.split("&") if part and not _SIGNING.search(part.split("=")[0] + "="))
    return scheme + path + (f"?{_digest(kept)}" if kept else "")
