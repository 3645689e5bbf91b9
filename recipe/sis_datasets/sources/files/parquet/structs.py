"""Parquet's footer and page headers, which are Thrift structs. Arrow shows no page header, and writes neither."""

from __future__ import annotations

from typing import Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TFileObjectTransport, TMemoryBuffer

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


class ThriftStruct(dict[int, Any]):
    """The values by their field numbers in `parquet.thrift`. Fields unknown to us are written back as they came."""

    def __init__(self) -> None:
        self.types: dict[int, int] = {}

    @classmethod
    def read(cls, stream: Any) -> ThriftStruct:
        return _read(TCompactProtocol(TFileObjectTransport(stream)), TType.STRUCT)

    def encoded(self) -> bytes:
        _write(TCompactProtocol(sink := TMemoryBuffer()), TType.STRUCT, self)
        return sink.getvalue()


class _ThriftList(list[Any]):
    item_type: int


def _read(protocol: Any, kind: int) -> Any:
    if kind == TType.LIST:
        items = _ThriftList()
        items.item_type, length = protocol.readListBegin()
        items.extend(_read(protocol, items.item_type) for _ in range(length))
        protocol.readListEnd()
        return items
    if kind != TType.STRUCT:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    struct = ThriftStruct()
    protocol.readStructBegin()
    while True:
        _, kind, number = protocol.readFieldBegin()
        if kind == TType.STOP:
            break
        struct.types[number], struct[number] = kind, _read(protocol, kind)
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


def _write(protocol: Any, kind: int, value: Any) -> None:
    if kind == TType.LIST:
        protocol.writeListBegin(value.item_type, len(value))
        for item in value:
            _write(protocol, value.item_type, item)
        protocol.writeListEnd()
    elif kind == TType.STRUCT:
        protocol.writeStructBegin("")
        for number, item in value.items():
            protocol.writeFieldBegin("", value.types[number], number)
            _write(protocol, value.types[number], item)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
