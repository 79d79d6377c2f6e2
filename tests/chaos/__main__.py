"""A seeded fault-injection run of real Trino with all agents. Requires root; a round takes about 15 minutes."""

import argparse
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ansible_collections.ebbtide.trino.plugins.module_utils._quick_terminate.worker_registry import (
    UNLISTED_RETENTION_SECONDS,
)
from tests.benchmarks.report import print_table
from tests.chaos.clients import QueryClients
from tests.chaos.environment import ChaosEnvironment
from tests.chaos.faults import FaultInjector
from tests.chaos.invariants import find_violation
from tests.chaos.memory import COORDINATOR_AGENTS, MemorySampler
from tests.lab.isolation import isolate_environment
from tests.lab.quick_terminate_process import list_fenced_addresses

MAX_MEMORY_GROWTH_MB = 10
_STARTED_AT = time.monotonic()


def log_message(message):
    print(f"{time.strftime('%X')} {time.monotonic() - _STARTED_AT:5.0f} s  {message}", flush=True)


def run_round(environment, injector, rng):
    """Inject each primary fault once, with a different background fault that starts 1 to 20 s later."""
    primary_faults, background_faults = (
        rng.sample(faults, len(faults)) for faults in (injector.primary_faults, injector.background_faults)
    )
    for primary_fault, background_fault, delay in zip(
        primary_faults, background_faults, [rng.uniform(1, 20) for _ in primary_faults], strict=True
    ):
        log_message(f"== {primary_fault.__name__}, with {background_fault.__name__} after {delay:.0f} s")
        with ThreadPoolExecutor(1) as executor:
            primary_future = executor.submit(primary_fault)
            time.sleep(delay)
            background_fault()
            primary_future.result()
        environment.wait_until_stable()


def find_leaked_resources(environment, injector):
    fenced_addresses = list_fenced_addresses(environment.coordinator.host)
    recently_failed_addresses = {
        address
        for address, failure_time in injector.failure_times.items()
        if time.monotonic() - failure_time < UNLISTED_RETENTION_SECONDS + 60
    }
    if stale_addresses := fenced_addresses - (
        recently_failed_addresses - {worker.node.host.address for worker in environment.workers if worker.is_powered_on}
    ):
        yield f"addresses are still fenced: {stale_addresses}"
    if environment.group.cloud_selected_instances:
        yield f"the cloud selected instances to terminate: {environment.group.cloud_selected_instances}"
    if sum(worker.is_powered_on for worker in environment.workers) != environment.desired_size:
        yield f"the number of powered-on instances differs from the desired size {environment.desired_size}"
    environment.save_journal(environment.coordinator)
    environment.install_agents(ebbtide_state="absent")
    if list_fenced_addresses(environment.coordinator.host) is not None:
        yield "the nftables table still exists after the agent was uninstalled"


def run_fault_injection(seed, rounds, output_directory):
    rng, violations = random.Random(seed), []
    with ChaosEnvironment(output_directory, ("emr", "auto_scaling_group")[seed % 2], log_message) as environment:
        environment.start()
        injector = FaultInjector(environment, random.Random(f"faults {seed}"))
        with QueryClients(environment.cluster) as clients, MemorySampler(environment) as memory:
            try:
                for _ in range(rounds):
                    run_round(environment, injector, rng)
            except (AssertionError, TimeoutError) as error:
                violations.append(f"the run was aborted: {error}")
        violations += find_leaked_resources(environment, injector)
    outcomes = clients.outcomes
    for outcome in outcomes:
        if message := find_violation(outcome, injector.fault_windows):
            violations.append(f"{outcome.query_name}, submitted at {outcome.started_at - _STARTED_AT:.0f} s: {message}")
    violations += [
        f"{agent}: memory grew by more than {MAX_MEMORY_GROWTH_MB} MB"
        for agent in COORDINATOR_AGENTS
        if memory.get_growth_mb(agent) > MAX_MEMORY_GROWTH_MB
    ]
    (output_directory / "outcomes.log").write_text(
        "\n".join(map(repr, [_STARTED_AT, *injector.fault_windows, *outcomes]))
    )
    decommissioned_count = sum("NODE_DECOMMISSIONED" in outcome.error for outcome in outcomes)
    error_count = sum(bool(outcome.error) for outcome in outcomes)
    summary = {
        "seed": seed,
        "minutes": (time.monotonic() - _STARTED_AT) / 60,
        "correct results": sum(not (outcome.error or outcome.result_mismatch) for outcome in outcomes),
        "NODE_DECOMMISSIONED": decommissioned_count,
        "other errors": error_count - decommissioned_count,
        "playbook retries": len(injector.playbook_retries),
        **{
            f"{agent}, MB": f"{memory.get_peak_mb(agent):.0f} (+{memory.get_growth_mb(agent):.1f})"
            for agent in COORDINATOR_AGENTS
        },
        "invariant violations": len(violations),
    }
    print_table(list(summary), [summary.values()])
    return violations


def main():
    parser = argparse.ArgumentParser(prog="dev.py chaos", description=__doc__)
    parser.add_argument("seed", type=int, help="odd seeds use an Auto Scaling group, and even ones EMR")
    parser.add_argument("--rounds", type=int, default=2, help="each round injects every fault once; the default is 2")
    options = parser.parse_args()
    isolate_environment()
    output_directory = Path(tempfile.mkdtemp(prefix="ebbtide-chaos-"))
    log_message(f"output directory: {output_directory}")
    sys.exit("\n".join(run_fault_injection(options.seed, options.rounds, output_directory)) or 0)


if __name__ == "__main__":
    main()
