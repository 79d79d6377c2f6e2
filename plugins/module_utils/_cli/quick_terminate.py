"""`ebbtide quick-terminate`: the agent on the coordinator."""

from __future__ import annotations

from typing import cast

from .._agent.command import AgentCommand
from .._quick_terminate.agent import QuickTerminateAgent
from .._quick_terminate.settings import QuickTerminateSettings

COMMAND = AgentCommand(
    "quick-terminate", lambda settings, runtime: QuickTerminateAgent(cast(QuickTerminateSettings, settings), runtime)
)
add_arguments, run = COMMAND.add_arguments, COMMAND.run
