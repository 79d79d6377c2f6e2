"""Selects the instances that a scale-down removes, for the autoscaler and for worker_pool."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .._cloud.errors import PoolChangeRefusedError
from .._cloud.pool import Instance


class RemovalCandidate(NamedTuple):
    """An instance, with the properties that take precedence over the caller's order of preference."""

    instance: Instance
    runs_coordinator: bool = False
    is_marked_for_removal: bool = False
    is_draining: bool = False
    is_preferred: bool = False
    is_verifiable: bool = True
    """Whether a drain can verify that the instance is idle."""


def select_removal_candidates(
    candidates: Sequence[RemovalCandidate],
    count: int,
    check_removal: Callable[[Sequence[Instance]], None],
    retained_instances: Iterable[Instance] = (),
) -> list[Instance]:
    """Return up to `count` instances of `candidates`, which are in the caller's order of preference.

    If `check_removal` raises `PoolChangeRefusedError` for the top-ranked ones, as it does for an Auto Scaling group
    whose zones would become unbalanced, take each instance from the largest zone instead. A second refusal propagates.
    `retained_instances` are the pool's other instances, which count towards their zones.
    """
    ranked_candidates = sorted(candidates, key=_get_rank)
    instances = [candidate.instance for candidate in ranked_candidates[:count]]
    try:
        check_removal(instances)
    except PoolChangeRefusedError:
        instances = _select_from_largest_zones(ranked_candidates, len(instances), retained_instances)
        check_removal(instances)
    return instances


def _get_rank(candidate: RemovalCandidate) -> tuple[bool, ...]:
    # Started drains rank first, so that a repeated run selects the same instances.
    return (
        candidate.runs_coordinator,
        not candidate.is_marked_for_removal,
        not candidate.is_draining,
        not candidate.is_preferred,
        not candidate.is_verifiable,
    )


def _select_from_largest_zones(
    ranked_candidates: Sequence[RemovalCandidate], count: int, retained_instances: Iterable[Instance]
) -> list[Instance]:
    candidates = list(ranked_candidates)
    zone_sizes = Counter(candidate.instance.zone for candidate in candidates)
    zone_sizes.update(instance.zone for instance in retained_instances)

    def get_priority(candidate: RemovalCandidate) -> tuple[int, ...]:
        zone_size = zone_sizes[candidate.instance.zone]
        return not candidate.runs_coordinator, candidate.is_draining, candidate.is_verifiable, zone_size

    instances = []
    for _ in range(count):
        # `max` returns the first of equal items, which is the top-ranked one.
        selected = max(candidates, key=get_priority)
        candidates.remove(selected)
        zone_sizes[selected.instance.zone] -= 1
        instances.append(selected.instance)
    return instances
