"""Plan the minimal change to a Trino worker's access control that lets a user shut it down.

A shutdown needs the `write` permission in the `system_information` section of the file-based access rules.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._common.errors import EbbtideError
from .._common.files import read_file
from .._common.properties_file import PropertiesDocument
from .._host.installation import parse_version_number
from .._host.local_node import LocalNode, read_settings

SYSTEM_INFORMATION_SECTION = "system_information"
MANAGED_RULES_FILE_NAME = "ebbtide-access-rules.json"

_SHUTDOWN_DENIED_SINCE_VERSION = 414
_ACCESS_CONTROL_NAME_KEY, _RULES_FILE_KEY = "access-control.name", "security.config-file"
_WHITESPACE = re.compile(r"[ \t\r\n]*")
_decode_json_value = json.JSONDecoder().raw_decode


class MalformedRulesError(EbbtideError):
    """Trino would fail to load the rules file."""


def build_user_rule(user: str, allow: Sequence[str]) -> dict[str, Any]:
    # Trino reads `user` as a Java regular expression, which lets any punctuation be escaped.
    return {"user": re.sub(r"[.^$*+?()\[\]{}|\\]", r"\\\g<0>", user), "allow": list(allow)}


class AccessRulesFile:
    """A JSON rules file. `pointer` is `security.json-pointer`, the location of the rules within the file."""

    def __init__(self, content: bytes, pointer: str = "") -> None:
        try:
            self._text = content.decode()
            self._object_offset = _skip_whitespace(self._text, int(self._text.startswith("\ufeff")))
            json.loads(self._text[self._object_offset :])
            for pointer_token in pointer.split("/")[1:]:
                self._object_offset = dict(self._iterate_members())[pointer_token.replace("~1", "/").replace("~0", "~")]
            self._section_offset = dict(self._iterate_members()).get(SYSTEM_INFORMATION_SECTION)
        except KeyError as error:
            raise MalformedRulesError(f"it has no value at security.json-pointer {pointer}") from error
        except (ValueError, RecursionError) as error:
            raise MalformedRulesError(f"it is not a JSON object ({error})") from error
        rules = None if self._section_offset is None else _decode_json_value(self._text, self._section_offset)[0]
        self._rules: list[dict[str, Any]] = [] if rules is None else rules
        if not isinstance(self._rules, list) or not all(map(_is_rule, self._rules)):
            raise MalformedRulesError(
                f'its {SYSTEM_INFORMATION_SECTION} is not a list of rules such as {{"user": "a", "allow": ["read"]}}'
            )

    def get_permissions(self, user: str) -> set[str]:
        """Return the permissions of the first rule that matches `user`. No user has a role on a worker."""
        for rule in self._rules:
            if rule.get("role") is None and _matches_user(rule.get("user"), user):
                return {permission.lower() for permission in rule["allow"]}
        return set()

    def prepend_rule(self, rule: dict[str, Any]) -> bytes:
        """Return the content with `rule` inserted before all other rules, preserving every other byte."""
        text, rule_json = self._text, json.dumps(rule)
        if self._section_offset is None:
            return _insert_first_item(
                text, self._object_offset, f'"{SYSTEM_INFORMATION_SECTION}": [{rule_json}]'
            ).encode()
        if text.startswith("null", self._section_offset):
            return f"{text[: self._section_offset]}[{rule_json}]{text[self._section_offset + len('null') :]}".encode()
        return _insert_first_item(text, self._section_offset, rule_json).encode()

    def _iterate_members(self) -> Iterator[tuple[str, int]]:
        """Yield each member name of the current object, with the offset of its value."""
        text = self._text
        if text[self._object_offset] != "{":
            raise ValueError("the rules must be enclosed in { and }")
        position = _skip_whitespace(text, self._object_offset + 1)
        while text[position] == '"':
            name, end = _decode_json_value(text, position)
            value = _skip_whitespace(text, _skip_whitespace(text, end) + 1)
            yield name, value
            position = _skip_whitespace(text, _decode_json_value(text, value)[1])
            if text[position] == ",":
                position = _skip_whitespace(text, position + 1)


def _is_rule(rule: object) -> bool:
    if not isinstance(rule, dict) or not isinstance(rule.get("allow"), list):
        return False
    user = rule.get("user")
    return all(isinstance(text, str) for text in ("" if user is None else user, *rule["allow"]))


def _matches_user(pattern: str | None, user: str) -> bool:
    try:
        return pattern is None or re.fullmatch(pattern, user) is not None
    except (re.error, OverflowError, RecursionError):
        # The pattern may be valid only in Java. Treating it as no match at worst adds a redundant rule.
        return False


def _skip_whitespace(text: str, position: int) -> int:
    match = _WHITESPACE.match(text, position)
    return match.end() if match else position


def _insert_first_item(text: str, bracket_offset: int, item: str) -> str:
    item_offset = _skip_whitespace(text, bracket_offset + 1)
    indent = text[bracket_offset + 1 : item_offset]
    separator = "" if text[item_offset] in "]}" else "," + (indent or " ")
    return text[:item_offset] + item + separator + text[item_offset:]


@dataclass
class PermissionGrant:
    """If `files` and `blocked_reasons` are both empty, the user already has the permission."""

    files: dict[Path, bytes] = field(default_factory=dict)
    """The content to write, ordered so that the engine can start after each write."""
    blocked_reasons: list[str] = field(default_factory=list)
    """One message for each access control that the operator must change, with the required rule."""


class AccessControl(NamedTuple):
    """One access control file. `location` is its path as written in the engine's configuration."""

    location: str
    path: Path
    settings: dict[str, str]

    @property
    def managed_rules_location(self) -> str:
        """The managed rules file as a sibling of `location`, so that it stays valid if the installation moves."""
        return str(Path(self.location).with_name(MANAGED_RULES_FILE_NAME))


def plan_shutdown_permission(node: LocalNode, user: str | None) -> PermissionGrant:
    """Plan the changes that let `user` shut `node` down. If `user` is None, only repair the managed rules file."""
    grant = PermissionGrant()
    if node.installation and node.installation.engine == "presto":
        return grant
    for control in list_access_controls(node):
        name, rules_path = control.settings.get(_ACCESS_CONTROL_NAME_KEY, "default"), get_rules_path(node, control)
        pointer = control.settings.get("security.json-pointer", "")
        if rules_path and _needs_repair(control, rules_path):
            grant.files.update(_plan_managed_rules(control, user, rules_path, pointer))
        elif user is None:
            continue
        elif name == "default":
            if (
                not node.installation
                or parse_version_number(node.installation.version) >= _SHUTDOWN_DENIED_SINCE_VERSION
            ):
                grant.files.update(_plan_managed_rules(control, user))
        elif rules_path:
            content = _read_rules(rules_path)
            if (new_content := _add_write_rule(rules_path, content, pointer, user)) != content:
                grant.files[rules_path] = new_content
        elif name != "allow-all":
            grant.blocked_reasons.append(
                f"{control.path} delegates access control to {name!r}, whose rules are not in a file on this worker. "
                f"In that system, allow the user {user!r} to write system information (Ranger: write_sysinfo; "
                f"OPA: the operation WriteSystemInformation; a plugin: checkCanWriteSystemInformation; "
                f"rules served by URL: {json.dumps({SYSTEM_INFORMATION_SECTION: [build_user_rule(user, ['write'])]})})."
            )
    if not grant.blocked_reasons:
        return grant
    # Every access control must allow the shutdown, so a partial grant would have no effect.
    return PermissionGrant(plan_shutdown_permission(node, None).files, grant.blocked_reasons)


def list_files_read_at_start(node: LocalNode) -> Iterator[Path]:
    for control in list_access_controls(node):
        yield control.path
        rules_path = get_rules_path(node, control)
        if rules_path and "security.refresh-period" not in control.settings:
            yield rules_path


def validate_access_rules(node: LocalNode) -> None:
    """Raise `EbbtideError` if an access control names a local rules file that is missing or malformed."""
    for control in list_access_controls(node):
        if rules_path := get_rules_path(node, control):
            _parse_rules(rules_path, _read_rules(rules_path), control.settings.get("security.json-pointer", ""))


def list_access_controls(node: LocalNode) -> Iterator[AccessControl]:
    locations = [name.strip() for name in node.settings.get("access-control.config-files", "").split(",")]
    for location in [name for name in locations if name] or ["etc/access-control.properties"]:
        yield AccessControl(location, node.resolve_path(location), read_settings(node.resolve_path(location)))


def get_rules_path(node: LocalNode, control: AccessControl) -> Path | None:
    location = control.settings.get(_RULES_FILE_KEY, "")
    is_local = (
        control.settings.get(_ACCESS_CONTROL_NAME_KEY) == "file"
        and location
        and "://" not in location
        and "${" not in location
    )
    return node.resolve_path(location) if is_local else None


def _needs_repair(control: AccessControl, rules_path: Path) -> bool:
    """Return whether the managed rules file is missing, or is referenced by the resolved path that 0.1.0 wrote."""
    location = control.settings[_RULES_FILE_KEY]
    is_resolved_path = Path(location).is_absolute() and location != control.managed_rules_location
    return rules_path.name == MANAGED_RULES_FILE_NAME and (is_resolved_path or not rules_path.exists())


def _plan_managed_rules(
    control: AccessControl, user: str | None, previous_path: Path | None = None, pointer: str = ""
) -> dict[Path, bytes]:
    """Point `control` at the managed rules file, keeping the rules at `previous_path` or else that file's own."""
    rules_path = control.path.with_name(MANAGED_RULES_FILE_NAME)
    current_content = read_file(str(rules_path))
    content = previous_path and (read_file(str(previous_path)) or current_content)
    if not content:
        # The default lets everyone read /metrics and JMX; file rules deny whatever they do not list.
        content = json.dumps({SYSTEM_INFORMATION_SECTION: [{"allow": ["read"]}]}, indent=2).encode() + b"\n"
    if user:
        content = _add_write_rule(rules_path, content, pointer, user)
    settings = {_ACCESS_CONTROL_NAME_KEY: "file", _RULES_FILE_KEY: control.managed_rules_location}
    files = {} if content == current_content else {rules_path: content}
    return {**files, control.path: PropertiesDocument(read_file(str(control.path)) or b"").apply_changes(settings)}


def _read_rules(path: Path) -> bytes:
    content = read_file(str(path))
    if content is None:
        fix = "Run ebbtide.trino.configure to repair it." if path.name == MANAGED_RULES_FILE_NAME else "Restore it."
        raise EbbtideError(f"{_RULES_FILE_KEY} names {path}, which does not exist, so the engine cannot start. {fix}")
    return content


def _parse_rules(path: Path, content: bytes, pointer: str) -> AccessRulesFile:
    try:
        return AccessRulesFile(content, pointer)
    except MalformedRulesError as error:
        raise MalformedRulesError(
            f"{path} was not changed: {error}. Fix the file; the engine cannot load it."
        ) from error


def _add_write_rule(path: Path, content: bytes, pointer: str, user: str) -> bytes:
    rules = _parse_rules(path, content, pointer)
    permissions = rules.get_permissions(user)
    if "write" in permissions:
        return content
    return rules.prepend_rule(build_user_rule(user, sorted({*permissions, "write"})))
