"""Run a program with a timeout, and report its failure as an `EbbtideError`."""

from __future__ import annotations

import os
import pwd
import subprocess
from collections.abc import Mapping, Sequence

from .errors import EbbtideError

_MAX_ERROR_LENGTH = 2000


class CommandError(EbbtideError):
    """The program could not be started, timed out or exited with a non-zero status."""


def run_command(
    command: Sequence[str],
    timeout: float,
    *,
    check: bool = True,
    user: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run `command` with no input and capture its output.

    With `check`, a non-zero exit status raises `CommandError`. With `user`, the program runs in `/` with only that
    user's primary group. `environment` is added to this process's.
    """
    try:
        result = subprocess.run(
            command,
            user=user,
            group=pwd.getpwnam(user).pw_gid if user else None,
            extra_groups=[] if user else None,
            cwd="/" if user else None,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise CommandError(f"{command[0]} did not finish within {timeout:g}s.") from None
    except OSError as error:
        raise CommandError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if check and result.returncode:
        details = result.stderr.strip()[-_MAX_ERROR_LENGTH:]
        raise CommandError(f"{command[0]} exited with status {result.returncode}. {details}".strip())
    return result
