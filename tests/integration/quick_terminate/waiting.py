"""Wait for a state of a `QuickTerminateProcess` through its metrics and the kernel, independently of log wording."""

from tests.lab.waiting import wait_until


def wait_for_metric(agent, name, minimum=1):
    wait_until(lambda: agent.get_metric(name) >= minimum, f"{name} to reach {minimum}", timeout=60)


def wait_for_fence(agent, worker, cause):
    """The agent counts a failure after it has written the fence."""
    wait_for_metric(agent, f'workers_lost_total{{cause="{cause}"}}')
    assert worker.address in agent.get_fenced_addresses()
