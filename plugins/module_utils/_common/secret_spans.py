"""Locate the parts of a string that may be secret.

URLs, connection strings and HTTP headers are matched against allow-lists. A password can contain any delimiter,
so the first part that is not on an allow-list makes the rest of the value secret too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

Span = tuple[int, int]

VARIABLE_REFERENCE = re.compile(r"\$\{[\w:.-]{1,256}\}")
# Replaces each character of a reference such as `${ENV:NAME}` before matching, so that offsets are preserved.
_REFERENCE_FILLER = "\ue000"
_NAME_CHARACTERS = rf"\w{_REFERENCE_FILLER}"

_URL_START = re.compile(r"(?<=\w)://|^//|\bjdbc:oracle:\w{1,8}:(?:@(?://)?)?|\bjdbc:\w{1,32}:(?![\w:]{0,64}//)", re.I)
_NEXT_URL = re.compile(r",\s{0,8}(?=[a-z][\w+.:-]{0,64}://)", re.I)
_AZURE_CONTAINER = re.compile(rf"[a-z0-9${_REFERENCE_FILLER}-]{{1,63}}@")
_HOST = rf"(?:[{_NAME_CHARACTERS}.\\-]{{1,256}}|\[[\da-fA-F:.]{{2,64}}\])(?::(?:\d{{1,5}}|{_REFERENCE_FILLER}+))?"
_HOSTS = re.compile(rf"(?:{_HOST}(?:,{_HOST}){{0,256}})?(?=[/?;#]|\Z)")
_ORACLE_SID = re.compile(rf"{_HOST}:\w{{1,64}}\Z")
_REFERENCED_LOGIN = re.compile(rf"(?:[{_NAME_CHARACTERS}.-]{{1,256}}[:/])?{_REFERENCE_FILLER}+@")
_STORAGE_PATH = re.compile(rf"(?:/[{_NAME_CHARACTERS}./%~*+-]*)?")
_FILE_PATH = re.compile(rf"(?:/[{_NAME_CHARACTERS}./%~*+@=-]*)?")
# A webhook carries its token in the path, so only words, small numbers and versions are shown.
_PATH_WORD = rf"(?:[A-Z]?[a-z]{{1,16}}|v?\d{{1,4}}|oauth2|s3|{_REFERENCE_FILLER}+)"
_HTTP_PATH = re.compile(rf"(?:/(?:[._]?{_PATH_WORD}(?:[._-]{_PATH_WORD}){{0,8}})?(?=[/?;#]|\Z)){{0,64}}")
# An identity provider's paths are public, and contain the tenant ID.
_PUBLIC_ENDPOINT_KEY = re.compile(r"authentication\.(?:oauth2|jwt)\.(?:issuer|required-issuer|key-file|[a-z-]+-url)\Z")
_SAFE_PARAMETERS = (
    "user|username|user ?id|uid|role|host|server|port|data source|database|databasename|db|dbname|initial catalog|"
    "catalog|schema|currentschema|warehouse|instancename|applicationname|region|protocol|endpoint|"
    "ssl|sslmode|sslrootcert|sslverification|authsource|authmechanism|replicaset|readpreference|w|"
    "characterencoding|charset|servertimezone|timezone|connecttimeout|sockettimeout|logintimeout|timeout|"
    "targetservertype|zerodatetimebehavior|defaultendpointsprotocol|accountname|endpointsuffix|state|limit|api-version"
)
_PARAMETER_NAME = r"[a-z][a-z_. -]{0,63}"
_SAFE_PARAMETER = re.compile(
    rf"[?;&]? ?(?:(?:{_SAFE_PARAMETERS})=[{_NAME_CHARACTERS}./:,+%-]{{0,256}}"
    rf"|{_PARAMETER_NAME}=(?:true|false|{_REFERENCE_FILLER}+))(?=[;&]|\Z)|[?;&/]\Z",
    re.I,
)
# A base64 token with padding is not a name.
_UNSAFE_PARAMETER_START = re.compile(rf"[?;&#/]?(?:(?<!/) ?{_PARAMETER_NAME}=(?=[^=]))?", re.I)
_CONNECTION_STRING = re.compile(rf"{_PARAMETER_NAME}=[^;&]{{0,8192}}[;&] ?{_PARAMETER_NAME}=", re.I)
_SAFE_HEADERS = re.compile(r"(?:\s*(?:accept|content-type|user-agent)\s*[:=][\w */+.-]*(?:,|\Z)){0,64}", re.I)

_SECRET_NAME = (
    r"(?:password|passwd|passphrase|pwd|secret|token|credentials?|signature|(?:secret|access|account|api|private)key"
    r"|(?<![a-z])(?:pass|pw|key|sig|sas|auth))"
)
_LABELS = (
    rf"""{_SECRET_NAME}(?:\s{{0,8}}=|\\?["']\s{{0,8}}:)""",
    r"(?:authorization|cookie|api-?key|-token)\s{0,8}:(?!\d{1,5}(?:/|\Z))",
    r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY-----",
    # The HTTP clients quote a header that they reject.
    r"invalid header value|in header value:",
)
_VALUE_LABELS = (*_LABELS, rf"{_SECRET_NAME}\s{{0,8}}:(?=\s)", r"\bbearer(?=\s)", r"\s(?:#|//)")
_NOT_A_REFERENCE = rf"""[ \t]{{0,8}}(?![ \t]|["']?{_REFERENCE_FILLER}+["']?(?:[;&,\s]|\Z)|\Z)"""
_LABEL_IN_MESSAGE, _LABEL_IN_VALUE = (
    re.compile(f"(?:{'|'.join(labels)}){_NOT_A_REFERENCE}", re.I) for labels in (_LABELS, _VALUE_LABELS)
)
_LOGIN_WITHOUT_SCHEME = re.compile(
    rf"(?!jdbc:)[\w.-]{{1,256}}:(?!//|{_REFERENCE_FILLER}+@).*@(?=[\w.-]+(?:[:/]|\Z))", re.S
)
_WORD = re.compile(r"\S+")


def find_spans_in_value(key: str, value: str) -> Iterator[Span]:
    """Yield the spans of a setting's `value` that may be secret. Spans can overlap or be empty."""
    text = _fill_references(value.rstrip())
    if key.lower().endswith("headers") and re.search("[:=]", text) and not text.endswith(_REFERENCE_FILLER):
        yield _skip_match(_SAFE_HEADERS, text, 0), len(text)
    elif _CONNECTION_STRING.match(text):
        yield _find_parameter_span(text, 0)
    elif _URL_START.search(text):
        yield from _find_url_list_spans(text, shows_http_path=_PUBLIC_ENDPOINT_KEY.search(key) is not None)
    if login := _LOGIN_WITHOUT_SCHEME.match(text):
        yield 0, login.end() - 1
    if label := _LABEL_IN_VALUE.search(text):
        yield label.end(), len(text)


def find_spans_in_message(line: str) -> Iterator[Span]:
    """Yield the spans of a message `line` that may be secret. A URL ends at whitespace, and its path is shown."""
    text = _fill_references(line)
    last_at_sign = text.rfind("@")
    for word in _WORD.finditer(text) if _URL_START.search(text) else ():
        url = word[0].rstrip(".,:;)>\"'")
        for start, end in _find_url_list_spans(url, shows_http_path=True):
            if start < end:
                # A password that contains whitespace extends to the `@` in a later word.
                yield word.start() + start, last_at_sign if last_at_sign > word.end() else word.start() + end
    if label := _LABEL_IN_MESSAGE.search(text):
        yield label.end(), len(text)


def _fill_references(text: str) -> str:
    return VARIABLE_REFERENCE.sub(
        lambda reference: _REFERENCE_FILLER * len(reference[0]), text.replace(_REFERENCE_FILLER, "?")
    )


def _skip_match(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _find_url_list_spans(text: str, shows_http_path: bool) -> Iterator[Span]:
    """Skip the leading URLs without a secret in a comma-separated list, and parse the rest as one URL."""
    offset = 0
    for separator in _NEXT_URL.finditer(text):
        if any(start < end for start, end in _find_url_spans(text[offset : separator.start()], shows_http_path)):
            break
        offset = separator.end()
    for start, end in _find_url_spans(text[offset:], shows_http_path):
        yield offset + start, offset + end


def _find_url_spans(url: str, shows_http_path: bool) -> Iterator[Span]:
    start = _URL_START.search(url)
    if start is None:
        return
    scheme, position = url[: start.start()].lower(), start.end()
    is_file = scheme.endswith(("hdfs", "file", "viewfs")) and _HOSTS.match(url, position)
    is_azure = scheme.endswith(("abfs", "abfss", "wasb", "wasbs"))
    position = _skip_match(_AZURE_CONTAINER if is_azure else _REFERENCED_LOGIN, url, position)
    at_sign = url.rfind("@", position)
    if at_sign >= 0 and not is_file:
        # After one of these characters, the `@` may equally be in the path or in a parameter's value.
        if re.search("[/?;&=#]", url[position:at_sign]):
            yield position, len(url)
            return
        yield position, at_sign
        position = at_sign + 1
    hosts = _HOSTS.match(url, position) or ("oracle" in start[0] and _ORACLE_SID.match(url, position))
    if not hosts:
        yield position, len(url)
        return
    is_http = scheme.endswith(("http", "https", "ws", "wss")) and not shows_http_path
    path = _FILE_PATH if is_file or shows_http_path else _HTTP_PATH if is_http else _STORAGE_PATH
    yield _find_parameter_span(url, _skip_match(path, url, hosts.end()))


def _find_parameter_span(text: str, position: int) -> Span:
    while parameter := _SAFE_PARAMETER.match(text, position):
        position = parameter.end()
    return _skip_match(_UNSAFE_PARAMETER_START, text, position), len(text)
