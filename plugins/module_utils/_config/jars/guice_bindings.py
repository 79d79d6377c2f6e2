"""Find the configuration classes that a node binds, by following the server's Guice modules through their bytecode.

A property that no bound class declares fails the server's startup. So the scan records which role binds each class (a
worker never binds the failure detector) and each HTTP client's prefix. Conditions are detected, not evaluated.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from .class_file import ClassFile, Instruction, Method
from .class_path import THIRD_PARTY_PACKAGES, ClassPath, UnreadableJarError

ROLE_MODULES = {
    "CoordinatorModule": "coordinator",
    "WorkerModule": "worker",
    "ResourceManagerModule": "resource manager",
    "CatalogServerModule": "catalog server",
}
_AIRLIFT_PACKAGE_BY_SERVER_CLASS = {
    "io/trino/server/Server": "io/airlift",
    "io/prestosql/server/Server": "io/airlift",
    "io/prestosql/server/PrestoServer": "io/airlift",
    "com/facebook/presto/server/PrestoServer": "com/facebook/airlift",
}
_CONFIG_BINDING_METHOD = re.compile(r"bindConfig|buildConfigObject|conditionalModule|installModuleIf|switchModule")
_UNCONDITIONAL_INSTALL_METHOD = re.compile(r"install|add|addAll|of")
_GUICE_TYPE_NAME = re.compile(r"Module|Binder")
_STRING_DESCRIPTOR = "Ljava/lang/String;"
_MAX_ARGUMENT_INSTRUCTIONS = 12


class ConfigBinding(NamedTuple):
    config_class: str
    prefix: str | None
    """Empty if there is no prefix; None if it is computed at run time."""
    conditional: bool
    role: str | None
    """The only node role that binds the class; None if every role does."""


class _ScanContext(NamedTuple):
    conditional: bool = False
    role: str | None = None
    name: str | None = None
    """The string constant passed to the module's constructor, which the module uses as its prefix."""


class GuiceBindingScanner:
    def __init__(self, classes: ClassPath) -> None:
        self._classes = classes
        self._visited: set[tuple[str, str, str, _ScanContext]] = set()
        self.bindings: set[ConfigBinding] = set()
        server = next(filter(None, map(classes.load_class, _AIRLIFT_PACKAGE_BY_SERVER_CLASS)), None)
        if server is None:
            raise UnreadableJarError("the jars contain no server class of Trino or Presto")
        self.airlift_package = _AIRLIFT_PACKAGE_BY_SERVER_CLASS[server.name]
        if classes.load_class(f"{self.airlift_package}/bootstrap/Bootstrap") is None:
            self.airlift_package = "io/airlift"
        for method in server.methods:
            self._scan_method(server, method, _ScanContext())
        for name in ("log/LoggingConfiguration", "bootstrap/BootstrapConfig"):
            self._add_binding(f"{self.airlift_package}/{name}", "", _ScanContext())

    def _scan_method(self, owner: ClassFile, method: Method, context: _ScanContext) -> None:
        visit_key = (owner.name, method.name, method.descriptor, context)
        if visit_key in self._visited:
            return
        self._visited.add(visit_key)
        instructions = list(owner.iterate_instructions(method))
        for index, instruction in enumerate(instructions):
            if instruction.kind not in ("call", "lambda") or instruction.operand.startswith(THIRD_PARTY_PACKAGES):
                continue
            call_context = context._replace(conditional=context.conditional or instruction.in_branch)
            parameters = instruction.descriptor.partition(")")[0]
            name = _find_string_argument(instructions, index) if _STRING_DESCRIPTOR in parameters else None
            if (
                instruction.kind == "call"
                and "HttpClient" in instruction.name
                and parameters.startswith("(" + _STRING_DESCRIPTOR)
            ):
                self._bind_http_client(instruction, call_context._replace(name=name or context.name))
            elif instruction.kind == "call" and _CONFIG_BINDING_METHOD.fullmatch(instruction.name):
                prefix = (name or context.name) if _STRING_DESCRIPTOR in parameters else ""
                self._add_binding(_find_config_argument(instructions, index), prefix, call_context)
            elif instruction.operand == owner.name or _GUICE_TYPE_NAME.search(
                instruction.operand.rpartition("/")[2] + instruction.descriptor
            ):
                self._bind_through_helper(instructions, index, call_context)
                conditional = call_context.conditional or _is_installed_conditionally(instructions, index)
                self._follow_call(
                    instruction, _ScanContext(conditional, call_context.role, name or context.name), context
                )

    def _follow_call(self, instruction: Instruction, context: _ScanContext, caller_context: _ScanContext) -> None:
        if "/configuration/" in instruction.operand:
            return
        role = ROLE_MODULES.get(instruction.operand.rpartition("/")[2])
        if role and instruction.name == "<init>":
            context = _ScanContext(caller_context.conditional, role)
        for owner in self._classes.get_class_hierarchy(instruction.operand):
            for method in owner.methods:
                is_called = (method.name, method.descriptor) == (instruction.name, instruction.descriptor)
                if is_called or (instruction.name == "<init>" and method.name in ("setup", "configure")):
                    self._scan_method(owner, method, context)

    def _bind_through_helper(self, instructions: Sequence[Instruction], index: int, context: _ScanContext) -> None:
        """Record a conditional binding for a configuration class that is passed to a method of a module."""
        instruction, previous = instructions[index], instructions[index - 1]
        is_config = previous.kind == "class" and _is_config_class_name(previous.operand)
        if is_config and instruction.kind == "call" and "Module" in instruction.operand:
            self._add_binding(previous.operand, "", context._replace(conditional=True))

    def _bind_http_client(self, instruction: Instruction, context: _ScanContext) -> None:
        # Without a name, this is a helper that forwards its argument, and its caller has been scanned.
        if context.name:
            self._add_binding(f"{self.airlift_package}/http/client/HttpClientConfig", context.name, context)
            self._follow_call(instruction, context, context)

    def _add_binding(self, config_class: str | None, prefix: str | None, context: _ScanContext) -> None:
        if config_class and config_class.endswith("/ServiceSelectorConfig") and prefix:
            prefix = f"discovery.{prefix}"
        if config_class:
            self.bindings.add(ConfigBinding(config_class, prefix, context.conditional, context.role))


def _iterate_argument_instructions(instructions: Sequence[Instruction], index: int) -> Iterator[Instruction]:
    """Yield the instructions that may have pushed the call's arguments, nearest first. The stack is not tracked."""
    for instruction in reversed(instructions[max(0, index - _MAX_ARGUMENT_INSTRUCTIONS) : index]):
        if instruction.kind == "call" and (
            instruction.name == "configBinder" or _CONFIG_BINDING_METHOD.fullmatch(instruction.name)
        ):
            return
        yield instruction


def _find_config_argument(instructions: Sequence[Instruction], index: int) -> str | None:
    classes = [
        instruction.operand
        for instruction in _iterate_argument_instructions(instructions, index)
        if instruction.kind == "class"
    ]
    return next(filter(_is_config_class_name, classes), classes[-1] if classes else None)


def _is_config_class_name(class_name: str) -> bool:
    return "Config" in class_name.rpartition("/")[2]


def _find_string_argument(instructions: Sequence[Instruction], index: int) -> str | None:
    constants = takewhile(
        lambda instruction: instruction.kind != "call", _iterate_argument_instructions(instructions, index)
    )
    return next((instruction.operand for instruction in constants if instruction.kind == "string"), None)


def _creates_module(instruction: Instruction) -> bool:
    is_constructor = instruction.name == "<init>" and "Module" in instruction.operand
    return (
        is_constructor
        or instruction.kind == "lambda"
        or (instruction.kind == "call" and instruction.descriptor.endswith("Module;"))
    )


def _is_installed_conditionally(instructions: Sequence[Instruction], index: int) -> bool:
    """Return whether the module created at `index` is passed to a method like `conditionalModule`, not `install`."""
    if not _creates_module(instructions[index]):
        return False
    later_module_count = 0
    for instruction in instructions[index + 1 :]:
        if instruction.kind == "call" and _UNCONDITIONAL_INSTALL_METHOD.fullmatch(instruction.name):
            return False
        if instruction.kind == "call" and instruction.name == "combine":
            later_module_count = 0
        elif instruction.kind == "call" and later_module_count < instruction.descriptor.partition(")")[0].count(
            "inject/Module;"
        ):
            return True
        else:
            later_module_count += _creates_module(instruction)
    return False
