"""Builds a policy from the settings of schemas/scaling-policy.json, and its state from policy.json."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from ..._common.errors import EbbtideError
from ..._common.schema import load_schema, validate_settings
from .base import PolicySettings, PolicyState, SizeLimits
from .cpu_threshold import CpuThresholdPolicy
from .demand import DemandPolicy, DemandState


def build_policy(raw_settings: Mapping[str, object]) -> DemandPolicy | CpuThresholdPolicy:
    """Validate `raw_settings` and return the policy that they select. Raise `EbbtideError` if they are invalid."""
    settings = cast(PolicySettings, validate_settings(load_schema("scaling-policy"), raw_settings))
    limits = SizeLimits.from_settings(settings)
    if settings["name"] == "default":
        return DemandPolicy(limits, settings["boot_time"], settings["responsiveness"])
    thresholds = settings["cpu_threshold"]
    if thresholds["low"] >= thresholds["high"]:
        raise EbbtideError(
            f"cpu_threshold.low ({thresholds['low']}) must be below cpu_threshold.high ({thresholds['high']})"
        )
    return CpuThresholdPolicy(limits, settings["boot_time"], **thresholds)


def encode_policy_state(state: PolicyState) -> dict[str, Any]:
    """Return `state` as JSON data. Only the default policy's `learned` is held in another form between cycles."""
    return {key: value.to_json() if key == "learned" else value for key, value in state.items()}


def decode_policy_state(data: Mapping[str, Any]) -> PolicyState:
    return {key: DemandState.from_json(value) if key == "learned" else value for key, value in data.items()}
