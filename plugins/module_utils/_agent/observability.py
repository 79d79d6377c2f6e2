"""An agent's log, with secrets masked and duplicates suppressed, and its Prometheus metrics."""

from __future__ import annotations

import json
import logging
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any
from urllib.parse import quote

from .._common.secrets import MASK, is_secret, mask_text

MAX_MESSAGE_LENGTH = 2000
MAX_TRACEBACK_LINES = 200
_SYSLOG_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}
_CREDENTIAL_VARIABLE_PREFIXES = ("EBBTIDE_", "AWS_", "GCP_")
_CREDENTIAL_VARIABLES = ("EBBTIDE_JWT", "GCP_SERVICE_ACCOUNT_CONTENTS")
# Applies to values that are only presumed to be secret: masking shorter ones would corrupt ordinary words.
_MIN_SECRET_LENGTH = 8


class Topic(str, Enum):
    """The base of each agent's fixed set of problem identifiers: keys in /health, and values of the label `topic`."""

    def __str__(self) -> str:
        return str(self.value)


class AgentLogger:
    """Logs messages at `level` or above to stderr, or to `write(level, message)`, and tracks the open problems.

    `secrets` and the credentials in the environment are masked in every message and traceback.
    """

    def __init__(
        self, write: Callable[[int, str], None] | None = None, secrets: Iterable[str] = (), level: int = logging.INFO
    ) -> None:
        # Not registered with `logging.getLogger`, so that `level` never enables the unmasked debug output of a library.
        self._logger = logging.Logger("ebbtide", level)
        self._logger.addHandler(_CallbackHandler(write) if write else _create_stderr_handler())
        encodings = {
            text for secret in (*secrets, *_list_environment_secrets()) for text in _list_secret_encodings(secret)
        }
        self._secrets = sorted(encodings, key=len, reverse=True)
        self._lock = threading.Lock()
        self._problems: dict[str, str] = {}
        self.last_decision = ""

    @property
    def problems(self) -> dict[str, str]:
        """The message of each open problem, by topic."""
        with self._lock:
            return dict(self._problems)

    def debug(self, message: str) -> None:
        """Log `message` at DEBUG level. Duplicates are not suppressed, and /health is not affected."""
        if self._logger.isEnabledFor(logging.DEBUG):
            self._logger.debug(self._sanitize_message(message))

    def record_decision(self, message: str) -> None:
        """Log `message` at INFO level and store it as `last_decision`, unless it equals the previous decision."""
        message = self._sanitize_message(message)
        with self._lock:
            if message != self.last_decision:
                self.last_decision = message
                self._logger.info(message)

    def report_problem(self, topic: str, message: str, unexpected_error: BaseException | None = None) -> None:
        """Mark the agent unhealthy until `clear_problem(topic)`, and log `message` if it has changed.

        The level is WARNING, or ERROR with the traceback of `unexpected_error`.
        """
        message = self._sanitize_message(message)
        with self._lock:
            if message == self._problems.get(topic):
                return
            self._problems[str(topic)] = message
            if unexpected_error is None:
                self._logger.warning(message)
            else:
                self._logger.error("%s\n%s", message, self._format_traceback(unexpected_error))

    def clear_problem(self, topic: str) -> None:
        with self._lock:
            if self._problems.pop(topic, None):
                self._logger.info("Recovered (topic=%s).", topic)

    def log_exception(self, message: str, error: BaseException) -> None:
        """Log `message` at ERROR level with the traceback of `error`. /health is not affected."""
        self._logger.error("%s\n%s", self._sanitize_message(message), self._format_traceback(error))

    def mask_secrets(self, data: Any) -> Any:
        """Return a copy of the JSON-serializable `data` with credentials masked in every string value."""
        if isinstance(data, dict):
            return {key: self.mask_secrets(value) for key, value in data.items()}
        if isinstance(data, (list, tuple)):
            return [self.mask_secrets(item) for item in data]
        if not isinstance(data, str):
            return data
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        return mask_text(data)

    def _sanitize_message(self, message: str) -> str:
        return _to_printable_line(self.mask_secrets(message))

    def _format_traceback(self, error: BaseException) -> str:
        # Masking comes first: splitting or truncating could leave a part of a secret that no longer matches.
        text = self.mask_secrets("".join(traceback.format_exception(type(error), error, error.__traceback__)))
        return "\n".join(map(_to_printable_line, text.splitlines()[-MAX_TRACEBACK_LINES:]))


class _CallbackHandler(logging.Handler):
    def __init__(self, write: Callable[[int, str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        self._write(record.levelno, record.getMessage())


class _PrefixFormatter(logging.Formatter):
    """Prefixes each line with the syslog priority under journald, and with the time and level elsewhere."""

    def format(self, record: logging.LogRecord) -> str:
        if "JOURNAL_STREAM" in os.environ:
            prefix = f"<{_SYSLOG_PRIORITIES[record.levelno]}>"
        else:
            prefix = f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {record.levelname} "
        return "\n".join(prefix + line for line in record.getMessage().split("\n"))


def _create_stderr_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_PrefixFormatter())
    return handler


def _to_printable_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text[:MAX_MESSAGE_LENGTH])


def _list_secret_encodings(secret: str) -> set[str]:
    """Return the forms in which an error can quote `secret`: trimmed, by line, or escaped for Python, JSON or a URL."""
    lines = (line.strip() for line in secret.splitlines())
    parts = {secret.strip(), *(line for line in lines if len(line) >= _MIN_SECRET_LENGTH)} - {""}
    encodings = set(parts)
    for part in parts:
        encoded = part.encode(errors="backslashreplace")
        encodings |= {repr(part)[1:-1], repr(encoded)[2:-1], json.dumps(part)[1:-1], quote(encoded, safe="")}
    return encodings


def _list_environment_secrets() -> list[str]:
    return [
        value
        for name, value in os.environ.items()
        if len(value) >= _MIN_SECRET_LENGTH
        if name in _CREDENTIAL_VARIABLES or (name.startswith(_CREDENTIAL_VARIABLE_PREFIXES) and is_secret(name))
    ]


_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Metric:
    """A thread-safe counter or gauge, with the method names of prometheus-client, which workers do not have."""

    def __init__(self, name: str, metric_type: str, description: str) -> None:
        self._name, self._metric_type, self._description = name, metric_type, description
        self._values: dict[tuple[tuple[str, str], ...], float] = {}
        self._lock = threading.Lock()

    def inc(self, amount: float = 1, **labels: str) -> None:
        with self._lock:
            self._values[tuple(sorted(labels.items()))] = self.get(**labels) + amount

    def set(self, value: float, **labels: str) -> None:
        with self._lock:
            self._values[tuple(sorted(labels.items()))] = value

    def get(self, **labels: str) -> float:
        return self._values.get(tuple(sorted(labels.items())), 0)

    def clear(self) -> None:
        with self._lock:
            self._values.clear()

    def render_lines(self) -> Iterator[str]:
        yield f"# HELP {self._name} {self._description}"
        yield f"# TYPE {self._name} {self._metric_type}"
        with self._lock:
            samples = sorted(self._values.items())
        for labels, value in samples:
            pairs = ",".join(f'{name}="{label_value.translate(_LABEL_ESCAPES)}"' for name, label_value in labels)
            yield f"{self._name}{{{pairs}}} {float(value)}" if pairs else f"{self._name} {float(value)}"


class MetricRegistry:
    """An agent's metrics. Each name gets the prefix `ebbtide_`; a counter's name should end in `_total`."""

    def __init__(self) -> None:
        self._metrics: dict[str, Metric] = {}

    def register_counter(self, name: str, description: str) -> Metric:
        return self._metrics.setdefault(name, Metric(f"ebbtide_{name}", "counter", description))

    def register_gauge(self, name: str, description: str) -> Metric:
        return self._metrics.setdefault(name, Metric(f"ebbtide_{name}", "gauge", description))

    def __getitem__(self, name: str) -> Metric:
        return self._metrics[name]

    def render_text(self) -> str:
        """Return all metrics in the Prometheus text format."""
        return "".join(f"{line}\n" for metric in list(self._metrics.values()) for line in metric.render_lines())
