"""The installer's prerequisites, commands and user management."""

from __future__ import annotations

import grp
import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .._common import process
from .._common.errors import EbbtideError

SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_COMMAND_TIMEOUT_SECONDS = 120


def require_systemd_and_root() -> None:
    if not Path("/run/systemd/system").is_dir():
        raise EbbtideError("This host does not run systemd. Run the agent's command under your own supervisor.")
    if os.geteuid():
        raise EbbtideError("Installing or removing an agent requires root. Set ebbtide_become to true.")


def run_command(command: Sequence[str], user: str | None = None) -> str:
    return process.run_command(command, _COMMAND_TIMEOUT_SECONDS, user=user, environment={"PATH": SEARCH_PATH}).stdout


def find_user_id(name: str) -> int | None:
    with suppress(KeyError):
        return pwd.getpwnam(name).pw_uid
    return None


def add_user(name: str) -> None:
    home_options = ("--no-create-home", "--home-dir", "/nonexistent")
    run_command(["useradd", "--system", "--user-group", *home_options, "--shell", "/usr/sbin/nologin", name])


def remove_user(name: str) -> None:
    run_command(["userdel", name])
    with suppress(KeyError):  # Most systems remove the group with its user.
        run_command(["groupdel", grp.getgrnam(name).gr_name])
