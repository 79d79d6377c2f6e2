"""The `Agent` interface, the `AgentRuntime` that an agent uses, and the `Daemon` that runs its main loop."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import select
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from .._common.clock import Clock
from .._common.errors import EbbtideError
from .monitoring_server import MonitoringServer
from .observability import AgentLogger, MetricRegistry, Topic

DEFAULT_RETRY_DELAY_SECONDS = 1.0
WATCHDOG_INTERVAL_SECONDS = 5.0
STALL_TIMEOUT_SECONDS = 60.0


class DaemonTopic(Topic):
    CYCLE = "cycle"
    METRICS = "metrics"


class AlreadyRunningError(EbbtideError):
    """Another process holds the lock on the agent's state directory."""


class Agent:
    """The constructor only validates settings. `--check` stops there, so it must open no socket and write no file."""

    def start(self) -> None:
        """Acquire local resources. An error here terminates the process, so it must not depend on other hosts."""

    def run_cycle(self) -> float:
        """Run one cycle. Return the interval in seconds from its start to the start of the next."""
        raise NotImplementedError

    def stop(self) -> None:
        """Release resources after the last cycle, on SIGTERM or SIGINT."""


class AgentRuntime:
    """An agent's state directory, clock, log, metrics and background threads. It works without a `Daemon`."""

    def __init__(self, state_dir: Path, clock: Clock | None = None, log: AgentLogger | None = None) -> None:
        self.state_dir = state_dir
        self.clock = clock or Clock()
        self.log = log or AgentLogger()
        self.metrics = MetricRegistry()
        self.health: dict[str, Any] = {}
        """Additional fields of /health."""
        self.stop_event = threading.Event()
        self.request_cycle: Callable[[], None] = lambda: None
        """Starts the next cycle immediately. Any thread may call it."""
        self._error_counter = self.metrics.register_counter(
            "agent_errors_total", "Errors caught by the agent, by topic."
        )

    @contextmanager
    def catch_errors(self, topic: str) -> Iterator[None]:
        """Count and report an exception from the block as the problem `topic`. Clear the problem on success."""
        try:
            yield
        except Exception as error:
            self._error_counter.inc(topic=str(topic))
            message = f"Error (topic={topic}), will retry: {_format_error(error)}"
            self.log.report_problem(topic, message, None if isinstance(error, EbbtideError) else error)
        else:
            self.log.clear_problem(topic)

    def start_periodic_task(
        self, topic: str, step: Callable[[], float], retry_delay: float = DEFAULT_RETRY_DELAY_SECONDS
    ) -> None:
        """Call `step` repeatedly in a new thread, where it may block.

        `step` returns the delay in seconds before its next call. After an error, the delay is `retry_delay`.
        """

        def run_loop() -> None:
            delay = 0.0
            while not self.stop_event.wait(delay):
                delay = self.clock.add_jitter(retry_delay)
                with self.catch_errors(topic):
                    delay = step()

        threading.Thread(target=run_loop, name=str(topic), daemon=True).start()


def _format_error(error: Exception) -> str:
    if isinstance(error, EbbtideError):
        return str(error)
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    location = f" at {os.path.basename(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}" if frame else ""
    return f"unexpected {type(error).__name__}{location}: {error}"


class Daemon:
    """Runs the cycles of `agent` until SIGTERM or SIGINT, and reports its status to systemd and over HTTP."""

    def __init__(self, name: str, agent: Agent, runtime: AgentRuntime, *, metrics_port: int, dry_run: bool) -> None:
        self._name, self._agent, self._runtime = name, agent, runtime
        self._metrics_port, self._dry_run = metrics_port, dry_run
        self._clock = runtime.clock
        self._last_heartbeat_at = self._clock.monotonic()
        self._stop_requested = False
        self._status = ""
        self._cycle_counter = runtime.metrics.register_counter("agent_cycles_total", "Cycles of the main loop.")
        self._cycle_duration_gauge = runtime.metrics.register_gauge(
            "agent_cycle_seconds", "Duration of the last cycle."
        )
        self._healthy_gauge = runtime.metrics.register_gauge("agent_healthy", "1 while the agent has no open problem.")
        runtime.metrics.register_gauge("agent_dry_run", "1 if the agent runs with dry_run.").set(dry_run)

    def run(self) -> None:
        # systemd's watchdog kills a stalled process with SIGABRT. faulthandler then logs each thread's stack.
        faulthandler.enable()
        with ExitStack() as stack:
            if not self._dry_run:
                stack.enter_context(_hold_instance_lock(self._name, self._runtime.state_dir))
            wakeup_socket = stack.enter_context(self._open_wakeup_socket())
            self._agent.start()
            stack.callback(self._runtime.stop_event.set)
            self._start_monitoring_server()
            notify_systemd("READY=1")
            while not self._stop_requested:
                self._wait_for_next_cycle(wakeup_socket, deadline=self._run_cycle())
            notify_systemd("STOPPING=1")
            self._agent.stop()

    def _run_cycle(self) -> float:
        """Run one cycle and return the monotonic time at which the next one is due."""
        start_time, interval = self._clock.monotonic(), DEFAULT_RETRY_DELAY_SECONDS
        with self._runtime.catch_errors(DaemonTopic.CYCLE):
            interval = self._agent.run_cycle()
        self._cycle_counter.inc()
        duration = self._clock.monotonic() - start_time
        self._cycle_duration_gauge.set(duration)
        self._runtime.log.debug(f"Cycle finished: duration={duration:.3f}s, interval={interval:g}s.")
        self._healthy_gauge.set(not self._runtime.log.problems)
        return start_time + interval

    def _wait_for_next_cycle(self, wakeup_socket: socket.socket, deadline: float) -> None:
        self._send_heartbeat()
        while (remaining := deadline - self._clock.monotonic()) > 0:
            if select.select([wakeup_socket], [], [], min(remaining, WATCHDOG_INTERVAL_SECONDS))[0]:
                wakeup_socket.recv(4096)
                return
            self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        log, now = self._runtime.log, self._clock.monotonic()
        status = next(iter(log.problems.values()), log.last_decision)
        if status != self._status or now - self._last_heartbeat_at >= WATCHDOG_INTERVAL_SECONDS:
            self._status, self._last_heartbeat_at = status, now
            notify_systemd(f"WATCHDOG=1\nSTATUS={status}")

    @contextmanager
    def _open_wakeup_socket(self) -> Iterator[socket.socket]:
        """Yield a socket that becomes readable to interrupt a wait. An Event needs a lock, unsafe in a handler."""
        reader, writer = socket.socketpair()
        writer.setblocking(False)

        def wake_main_loop() -> None:
            with suppress(OSError):
                writer.send(b".")

        def request_stop(*_: object) -> None:
            self._stop_requested = True
            wake_main_loop()

        with reader, writer:
            self._runtime.request_cycle = wake_main_loop
            signal.signal(signal.SIGTERM, request_stop)
            signal.signal(signal.SIGINT, request_stop)
            yield reader

    def _start_monitoring_server(self) -> None:
        if not self._metrics_port:
            return
        try:
            server = MonitoringServer(self._metrics_port, self._runtime.metrics, self._get_health, self._runtime.log)
        except OSError as error:
            self._runtime.log.report_problem(
                DaemonTopic.METRICS,
                f"Cannot listen on metrics_port={self._metrics_port}: {os.strerror(error.errno or 0)}. "
                "Running without /metrics and /health; set another metrics_port.",
            )
        else:
            self._runtime.start_periodic_task(DaemonTopic.METRICS, server.accept_connection)

    def _get_health(self) -> dict[str, Any]:
        problems = self._runtime.log.problems
        if self._clock.monotonic() - self._last_heartbeat_at > STALL_TIMEOUT_SECONDS:
            problems[DaemonTopic.CYCLE] = f"Main loop stalled: no cycle has finished in {STALL_TIMEOUT_SECONDS:g}s."
        return {
            "agent": self._name,
            "healthy": not problems,
            "problems": problems,
            "dry_run": self._dry_run,
            "cycles": int(self._cycle_counter.get()),
            "last_decision": self._runtime.log.last_decision,
            **self._runtime.log.mask_secrets(dict(self._runtime.health)),
        }


@contextmanager
def _hold_instance_lock(name: str, state_dir: Path) -> Iterator[None]:
    """Lock `state_dir` itself, so that the kernel releases the lock on exit and no lock file remains."""
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise EbbtideError(f"Cannot use state_dir={state_dir}: {error.strerror}. Set a writable directory.") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunningError(
                f"Another {name} process is running with state_dir={state_dir}. Stop it, or use --dry-run."
            ) from None
        yield
    finally:
        os.close(descriptor)


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.settimeout(1)
            notify_socket.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
