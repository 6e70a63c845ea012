"""Takes secrets out of text that goes into a log, a record or a notification."""

import os
import re
from functools import cache
from urllib.parse import quote

MARK = "[redacted]"
# A shorter value would also match ordinary words.
MIN_LENGTH = 8
_WORDS = r"TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|PRIVATE)[_-]?KEY(?:[_-]?ID)?"
_SECRET_NAME = re.compile(rf"(?:{_WORDS}|_KEY|SLACK_URL|WEBHOOK_URL)S?$", re.IGNORECASE)
_GATEWAY_KEYS = "RECONCILER_API_KEYS"
# The first group of each stays.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
        r"()\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})",
        r"()\b(?:xox[a-z]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)",
        r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
        r"(hooks\.slack\.com/\w+/)[\w/]+",
        r"(?i)(\bauthorization['\"]?\s*[:=]\s*b?['\"]?(?:basic|bearer|token) )[^\s'\"]+",
        r"(?i)(\bbearer )(?=[a-z]*[^a-z\s.])[\w.~+/=-]{8,}",
        r"(?i)(\b(?:x-(?:amz|goog)-(?:signature|credential|security-token)|signature|sig)=)[^\s&'\"]+",
        rf"(?i)([?&](?:\w*_)?(?:{_WORDS})=)[^\s&'\"]+",
        # Not a bare "token": a server's log speaks of eos_token and the like.
        r"(?i)((?:secret_?access_?key|session_?token|password|api[_-]?key)['\"]?\s*[:=]\s*['\"]?)[^\s&'\",]{8,}",
        r"((?<!ssh)://|ssh://(?=[^/\s@]*:))[^/\s]+(?=@)",
    )
]


def redact(text: str) -> str:
    for value in environment_secrets():
        text = text.replace(value, MARK)
    for key in short_gateway_keys():
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", MARK, text)
    for shape in _SHAPES:
        text = shape.sub(rf"\1{MARK}", text)
    return text


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's name says that it holds secrets. A number of tokens, as in MAX_TOKENS, is none."""
    return bool(_SECRET_NAME.search(name)) and not (name.upper().endswith("TOKENS") and value.strip().isdigit())


@cache
def environment_secrets() -> list[str]:
    """Longest first, since one may hold another. A variable that names a file holds no secret itself."""
    secrets = {name: value.strip() for name, value in os.environ.items() if is_secret(name, value)}
    lists = (value for name, value in secrets.items() if name.upper().endswith("S"))
    named = {*secrets.values(), *(item for value in lists for item in _items(value))}
    values = {value for value in named if len(value) >= MIN_LENGTH and not os.path.exists(value)}  # noqa: PTH110
    return sorted(values | {quote(os.fsencode(value), safe="") for value in values}, key=len, reverse=True)


def short_gateway_keys() -> list[str]:
    """The gateway accepts keys of any length. Those under `MIN_LENGTH` are redacted only as whole words."""
    keys = _items(os.environ.get(_GATEWAY_KEYS, ""))
    return sorted((key for key in keys if len(key) < MIN_LENGTH), key=len, reverse=True)


def _items(value: str) -> list[str]:
    return value.replace(",", " ").split()
