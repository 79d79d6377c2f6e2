"""Applies a load to a policy, with a pool that reaches each target immediately."""

import json

from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.base import Load, Observation
from ansible_collections.ebbtide.trino.plugins.module_utils._autoscaler.policies.factory import (
    build_policy,
    decode_policy_state,
    encode_policy_state,
)

WORKER_CORES = 8
IDLE_LOAD = Load(0.0)


def build_steady_load(cores):
    """Return the load of queries that each use 4 cores for 5 s."""
    return Load(cores, running_queries=cores // 4, started_queries=cores // 4, runnable_drivers=cores)


def store_and_load_state(state):
    return decode_policy_state(json.loads(json.dumps(encode_policy_state(state), allow_nan=False)))


class PolicyHarness:
    def __init__(self, active_count, **settings):
        self.policy = build_policy({"max_workers": 100, **settings})
        self.active_count, self.time, self.policy_state, self.changes = active_count, 0.0, {}, []

    def apply_load(self, load, seconds=5, apply_target=True, **observation_fields):
        """Run 5 s cycles and return the last decision. The state is serialized each cycle, as for policy.json."""
        for _ in range(seconds // 5):
            self.time += 5
            observation = Observation(
                self.time,
                self.active_count,
                load,
                worker_cores=WORKER_CORES if self.active_count else None,
                **observation_fields,
            )
            decision = self.policy.compute_target(observation, self.policy_state)
            self.policy_state = store_and_load_state(decision.state)
            if apply_target and decision.target != observation.size:
                self.active_count = decision.target
                self.changes.append((self.time, decision.target))
        return decision
