"""The subcommand that runs an agent. Its options, defaults and limits come from schemas/NAME.json."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._common import schema
from .._common.errors import EbbtideError
from .._common.schema_validation import Schema
from .._common.state_file import resolve_state_directory
from .daemon import Agent, AgentRuntime, Daemon
from .observability import AgentLogger
from .settings import iterate_strings, merge_settings, read_settings, split_secrets

_FILE_ONLY_SETTINGS = ("format_version", "secrets_file")


class AgentCommand:
    """The subcommand `name`. `build_agent` receives the validated settings."""

    def __init__(self, name: str, build_agent: Callable[[Mapping[str, Any], AgentRuntime], Agent]) -> None:
        self._name, self._build_agent = name, build_agent
        self._schema = schema.load_schema(name)

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.epilog = (
            "Secrets and nested settings other than connection have no option: put them in the --config file. "
            f"schemas/{self._name}.json defines every setting."
        )
        parser.add_argument("--config", type=Path, metavar="FILE", help="settings as JSON; options override them")
        parser.add_argument("--check", action="store_true", help="validate the settings and exit")
        for key_path, setting in self._list_options():
            default = f" Default: {setting['default']}." if "default" in setting else ""
            argument_options: dict[str, Any] = {
                "metavar": "|".join(map(str, setting.get("enum", [key_path[-1].upper()])))
            }
            if setting.get("type") == "boolean":
                argument_options = {"action": argparse.BooleanOptionalAction}
            help_text = (setting.get("description", "") + default).replace("%", "%%")
            parser.add_argument(
                f"--{key_path[-1].replace('_', '-')}", dest=".".join(key_path), help=help_text, **argument_options
            )

    def _list_options(self) -> Iterator[tuple[tuple[str, ...], Schema]]:
        """Yield the key path and schema of each scalar setting at the top level and under `connection`.

        Secrets get no option, because any user can read a command line.
        """
        top_level = self._schema["properties"]
        connection = top_level.get("connection", {}).get("properties", {})
        for prefix, settings in (((), top_level), (("connection",), connection)):
            for key, setting in settings.items():
                if not (
                    setting.get("type") in ("object", "array") or setting.get("writeOnly") or key in _FILE_ONLY_SETTINGS
                ):
                    yield (*prefix, key), setting

    def load_settings(self, arguments: argparse.Namespace) -> dict[str, Any]:
        """Return the validated settings from `--config`, overridden by the other options."""
        settings = read_settings(arguments.config) if arguments.config else {}
        for key_path, _ in self._list_options():
            if (value := getattr(arguments, ".".join(key_path))) is not None:
                for key in reversed(key_path):
                    value = {key: value}
                settings = merge_settings(settings, value)
        return schema.validate_settings(self._schema, settings)

    def run(self, arguments: argparse.Namespace) -> int:
        settings = self.load_settings(arguments)
        secrets = iterate_strings(split_secrets(self._schema, settings)[1])
        log = AgentLogger(secrets=secrets, level=getattr(logging, settings["log_level"].upper()))
        try:
            self._run_agent(settings, log, check_only=arguments.check)
        except EbbtideError:
            raise
        except Exception as error:
            # The interpreter would print this traceback without masking secrets.
            log.log_exception(f"{self._name} terminated with an unexpected error.", error)
            return 1
        return 0

    def _run_agent(self, settings: Mapping[str, Any], log: AgentLogger, *, check_only: bool) -> None:
        runtime = AgentRuntime(Path(settings.get("state_dir") or resolve_state_directory(self._name)), log=log)
        agent = self._build_agent(settings, runtime)
        if check_only:
            print(f"The settings of {self._name} are valid.")
        else:
            Daemon(self._name, agent, runtime, metrics_port=settings["metrics_port"], dry_run=settings["dry_run"]).run()
