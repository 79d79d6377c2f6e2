"""A minimal Java class file parser: annotations, method signatures, and the constants and calls in bytecode."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

Annotations = dict[str, dict[str, Any]]
"""The elements of each annotation, by its name without the package."""

_UTF8, _LONG, _DOUBLE, _CLASS, _STRING, _METHOD_HANDLE = 1, 5, 6, 7, 8, 15
_CONSTANT_SIZES = {
    3: 4,
    4: 4,
    5: 8,
    6: 8,
    7: 2,
    8: 2,
    9: 4,
    10: 4,
    11: 4,
    12: 4,
    15: 3,
    16: 2,
    17: 4,
    18: 4,
    19: 2,
    20: 2,
}
_NUMBER_FORMATS = {3: ">i", 4: ">f", _LONG: ">q", _DOUBLE: ">d"}
_STATIC, _ENUM = 0x0008, 0x4000
_RETURN_TYPE = 0x14
_MAX_ANNOTATION_DEPTH = 16

_LDC, _LDC_W, _IINC, _TABLE_SWITCH, _LOOKUP_SWITCH, _INVOKE_DYNAMIC, _WIDE = 18, 19, 132, 170, 171, 186, 196
_INVOKE_OPCODES = range(182, 186)
_JUMP_OPCODES = {*range(153, 168), 198, 199}
_OPERAND_SIZES = {
    **dict.fromkeys([16, 18, *range(21, 26), *range(54, 59), 169, 188], 1),
    **dict.fromkeys([17, 19, 20, 132, *range(153, 169), *range(178, 185), 187, 189, 192, 193, 198, 199], 2),
    197: 3,
    **dict.fromkeys([185, 186, 200, 201], 4),
}

CLASS_PARSE_ERRORS = (struct.error, IndexError, KeyError, ValueError)
"""The exceptions that a corrupt class file causes. Parsing is lazy, so any access can raise them."""


class Method(NamedTuple):
    name: str
    descriptor: str
    is_static: bool
    attribute_offsets: dict[str, int]
    """The offset of each attribute's content, by name."""


class Instruction(NamedTuple):
    """An instruction that loads a `string` or `class` constant, creates a `lambda`, or is a `call`."""

    kind: str
    operand: str
    """The string, the class, or the class that owns the method."""
    name: str = ""
    descriptor: str = ""
    in_branch: bool = False


class ClassFile:
    def __init__(self, data: bytes) -> None:
        if data[:4] != b"\xca\xfe\xba\xbe":
            raise ValueError("not a class file")
        self._data = data
        self._constant_offsets, position = self._index_constants()
        self.name = self._read_class_name(self._read_u2(position + 2))
        self.superclass_name = self._read_class_name(self._read_u2(position + 4)) if self._read_u2(position + 4) else ""
        position += 8 + 2 * self._read_u2(position + 6)
        self._fields, position = self._read_members(position)
        self._methods, position = self._read_members(position)
        self._attribute_offsets, _ = self._read_attribute_table(position)

    @cached_property
    def methods(self) -> list[Method]:
        return [
            Method(
                self._read_utf8(self._read_u2(offset + 2)),
                self._read_utf8(self._read_u2(offset + 4)),
                bool(self._read_u2(offset) & _STATIC),
                attributes,
            )
            for offset, attributes in self._methods
        ]

    @property
    def enum_constants(self) -> list[str]:
        return [
            self._read_utf8(self._read_u2(offset + 2)) for offset, _ in self._fields if self._read_u2(offset) & _ENUM
        ]

    def get_annotations(self, method: Method | None = None) -> Annotations:
        """Return the annotations of `method`, or of the class if `method` is None."""
        position = (method.attribute_offsets if method else self._attribute_offsets).get("RuntimeVisibleAnnotations")
        annotations: Annotations = {}
        if position is not None:
            count, position = self._read_u2(position), position + 2
            for _ in range(count):
                name, elements, position = self._read_annotation(position, 0)
                annotations[name] = elements
        return annotations

    def get_return_annotations(self, method: Method) -> Annotations:
        """Return the annotations of `method` and of its return type, as in `Optional<@FileExists File>`."""
        annotations = self.get_annotations(method)
        position = method.attribute_offsets.get("RuntimeVisibleTypeAnnotations")
        if position is not None:
            count, position = self._read_u2(position), position + 2
            while count and self._data[position] == _RETURN_TYPE:
                name, elements, position = self._read_annotation(position + 2 + 2 * self._data[position + 1], 0)
                annotations[name] = elements
                count -= 1
        return annotations

    def iterate_instructions(self, method: Method) -> Iterator[Instruction]:
        if "Code" not in method.attribute_offsets:
            return
        start = method.attribute_offsets["Code"] + 8
        end = start + struct.unpack_from(">I", self._data, start - 4)[0]
        position = branch_end = start
        while position < end:
            opcode, size = self._data[position], 1 + _OPERAND_SIZES.get(self._data[position], 0)
            if opcode in _JUMP_OPCODES:
                branch_end = max(branch_end, position + struct.unpack_from(">h", self._data, position + 1)[0])
            elif opcode in (_TABLE_SWITCH, _LOOKUP_SWITCH):
                size, max_jump = self._decode_switch(position, start)
                branch_end = max(branch_end, position + max_jump)
            elif opcode == _WIDE:
                size = 6 if self._data[position + 1] == _IINC else 4
            elif operands := self._decode_instruction(opcode, position):
                yield Instruction(*operands, in_branch=position < branch_end)
            position += size

    def _decode_instruction(self, opcode: int, position: int) -> tuple[str, str, str, str] | None:
        if opcode in (_LDC, _LDC_W):
            offset = self._constant_offsets[self._data[position + 1] if opcode == _LDC else self._read_u2(position + 1)]
            kind = {_STRING: "string", _CLASS: "class"}.get(self._data[offset])
            return (kind, self._read_utf8(self._read_u2(offset + 1)), "", "") if kind else None
        if opcode in _INVOKE_OPCODES:
            return ("call", *self._read_member_reference(self._read_u2(position + 1)))
        if opcode == _INVOKE_DYNAMIC:
            arguments = self._bootstrap_arguments[
                self._read_u2(self._constant_offsets[self._read_u2(position + 1)] + 1)
            ]
            for offset in (self._constant_offsets[argument] for argument in arguments):
                if self._data[offset] == _METHOD_HANDLE:
                    return ("lambda", *self._read_member_reference(self._read_u2(offset + 2)))
        return None

    def _decode_switch(self, position: int, code_start: int) -> tuple[int, int]:
        """Return the instruction's size and its largest jump offset."""
        table = position + 4 - (position - code_start) % 4
        default, first, second = struct.unpack_from(">iii", self._data, table)
        if self._data[position] == _TABLE_SWITCH:
            word_count, targets = 3 + second - first + 1, slice(3, None)
        else:
            word_count, targets = 2 + 2 * first, slice(3, None, 2)
        if not 2 <= word_count < 2**14:
            raise ValueError("invalid switch table size")
        return table + 4 * word_count - position, max(
            [default, *struct.unpack_from(f">{word_count}i", self._data, table)[targets]]
        )

    @cached_property
    def _bootstrap_arguments(self) -> list[tuple[int, ...]]:
        position = self._attribute_offsets["BootstrapMethods"] + 2
        arguments = []
        for _ in range(self._read_u2(position - 2)):
            arguments.append(struct.unpack_from(f">{self._read_u2(position + 2)}H", self._data, position + 4))
            position += 4 + 2 * len(arguments[-1])
        return arguments

    def _read_annotation(self, position: int, depth: int) -> tuple[str, dict[str, Any], int]:
        name = self._read_utf8(self._read_u2(position)).rstrip(";").rpartition("/")[2]
        elements = {}
        count, position = self._read_u2(position + 2), position + 4
        for _ in range(count):
            element = self._read_utf8(self._read_u2(position))
            elements[element], position = self._read_element_value(position + 2, depth + 1)
        return name, elements, position

    def _read_element_value(self, position: int, depth: int) -> tuple[Any, int]:
        if depth > _MAX_ANNOTATION_DEPTH:
            raise ValueError("annotations nested too deeply")
        tag = chr(self._data[position])
        if tag == "@":
            return self._read_annotation(position + 1, depth)[1:]
        if tag == "e":
            return self._read_utf8(self._read_u2(position + 3)), position + 5
        index, position = self._read_u2(position + 1), position + 3
        if tag == "[":
            values = []
            for _ in range(index):
                value, position = self._read_element_value(position, depth + 1)
                values.append(value)
            return values, position
        if tag in "sc":
            return self._read_utf8(index), position
        offset = self._constant_offsets[index]
        return struct.unpack_from(_NUMBER_FORMATS[self._data[offset]], self._data, offset + 1)[0], position

    def _index_constants(self) -> tuple[list[int], int]:
        data, count = self._data, self._read_u2(8)
        offsets, position = [0], 10
        while len(offsets) < count:
            offsets.append(position)
            tag = data[position]
            if tag == _UTF8:
                position += 3 + (data[position + 1] << 8 | data[position + 2])
            else:
                position += 1 + _CONSTANT_SIZES[tag]
                if tag in (_LONG, _DOUBLE):
                    offsets.append(0)
        return offsets, position

    def _read_members(self, position: int) -> tuple[list[tuple[int, dict[str, int]]], int]:
        members = []
        count, position = self._read_u2(position), position + 2
        for _ in range(count):
            attributes, end = self._read_attribute_table(position + 6)
            members.append((position, attributes))
            position = end
        return members, position

    def _read_attribute_table(self, position: int) -> tuple[dict[str, int], int]:
        offsets = {}
        count, position = self._read_u2(position), position + 2
        for _ in range(count):
            name, size = struct.unpack_from(">HI", self._data, position)
            offsets[self._read_utf8(name)] = position + 6
            position += 6 + size
        return offsets, position

    def _read_member_reference(self, index: int) -> tuple[str, str, str]:
        owner, member = struct.unpack_from(">HH", self._data, self._constant_offsets[index] + 1)
        name, descriptor = struct.unpack_from(">HH", self._data, self._constant_offsets[member] + 1)
        return self._read_class_name(owner), self._read_utf8(name), self._read_utf8(descriptor)

    def _read_class_name(self, index: int) -> str:
        return self._read_utf8(self._read_u2(self._constant_offsets[index] + 1))

    def _read_utf8(self, index: int) -> str:
        offset = self._constant_offsets[index] + 3
        return self._data[offset : offset + self._read_u2(offset - 2)].decode("utf-8", "replace")

    def _read_u2(self, position: int) -> int:
        return self._data[position] << 8 | self._data[position + 1]
