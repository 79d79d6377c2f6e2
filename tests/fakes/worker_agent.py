"""The worker agent's real restart guard, acting on a simulated worker instead of a process."""

from ansible_collections.ebbtide.trino.plugins.module_utils._agent.daemon import AgentRuntime
from ansible_collections.ebbtide.trino.plugins.module_utils._agent.observability import AgentLogger
from ansible_collections.ebbtide.trino.plugins.module_utils._engine.connection import ConnectionConfig
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.local_worker import LocalWorker
from ansible_collections.ebbtide.trino.plugins.module_utils._notices.restart_guard import CoordinatorRestartGuard

UNUSED_PID = 2**22 + 1  # Above the kernel's maximum.


def poll_restart_guard(node, state_directory):
    cluster = node.cluster
    runtime = AgentRuntime(state_directory, cluster.clock, AgentLogger(lambda priority, message: None))
    worker = LocalWorker(ConnectionConfig({"coordinator_url": cluster.url}), cluster.transport, runtime, node.url, None)
    worker.list_engine_pids = lambda: [UNUSED_PID]
    worker.set_restart_blocked = lambda blocked: setattr(node, "restart_after", None)
    worker.kill_process = lambda pid: node.kill()
    CoordinatorRestartGuard(worker, runtime).poll_coordinator()
