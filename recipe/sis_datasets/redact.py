"""Names of sources that are safe to log and to store."""

from __future__ import annotations

import hashlib
import re

_URL = re.compile(r"(?P<scheme>\b[a-z][\w+]*://)(?:[^/\s@'\"]+@)?(?P<rest>[^\s'\"]*)")
_SIGNING = re.compile(r"(?i)x-amz-|x-goog-|sig|token|secret|credential|expires|policy|auth|password|key|^s[a-z]{1,4}=")
_SECRET = re.compile(
    r"(?i)(\b(?:bearer|basic)[ :]+|(?:token|secret|password|api[-_]?key|access[-_]?key)\w*(?:=|: ?)"
    r"|--(?:token|password|user|oauth2-bearer)[ =]|curl\b[^|;]*? -u ?)[^\s'\"&]+|\bhf_[A-Za-z0-9]{16,}"
)


def redact(text: str) -> str:
    """`text` without tokens, passwords and URL queries."""
    text = _URL.sub(_plain_url, text)
    if "://" in text and " " not in text and not text.startswith("pipe:"):
        return text
    return _SECRET.sub(lambda found: f"{found[1] or ''}***", text)


def public_name(location: str) -> str:
    """The name under which a source is stored. Local paths stay as they are."""
    return redact(location) if "://" in location or location.startswith("pipe:") else location


def _plain_url(found: re.Match[str]) -> str:
    scheme, rest = found["scheme"], found["rest"]
    if not scheme.startswith("http"):
        return scheme + rest
    path, _, query = rest.partition("?")
    if re.fullmatch(r"[0-9a-f]{8}", query):
        return scheme + rest
    # A digest tells ?id=1 from ?id=2, while a URL that was signed anew keeps its name.
    kept = "&".join(part for part in query.split("&") if part and not _SIGNING.search(part.split("=")[0] + "="))
    return scheme + path + (f"?{hashlib.sha256(kept.encode()).hexdigest()[:8]}" if kept else "")
