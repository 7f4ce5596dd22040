"""The fields of Sparkplug B's payload that the agent uses, by their numbers in the specification."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

MAX_BYTES = 8 << 20
"""A birth lists every metric of its node."""
SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
"""By data type. A signed number travels as its two's complement."""
GOOD = 192
VALUES = "int_value", "long_value", "float_value", "double_value", "boolean_value", "string_value"
_MESSAGES = {
    "Payload": [("timestamp", 1, "uint64"), ("metrics", 2, "[Metric]"), ("seq", 3, "uint64")],
    "Metric": [
        ("name", 1, "string"),
        ("alias", 2, "uint64"),
        ("timestamp", 3, "uint64"),
        ("datatype", 4, "uint32"),
        ("is_historical", 5, "bool"),
        ("is_null", 7, "bool"),
        ("properties", 9, "Properties"),
        *zip(VALUES, range(10, 16), ("uint32", "uint64", "float", "double", "bool", "string"), strict=True),
        ("template_value", 18, "Template"),
    ],
    "Properties": [("keys", 1, "[string]"), ("values", 2, "[Property]")],
    "Property": [("int_value", 3, "uint32")],
    "Template": [("metrics", 2, "[Metric]"), ("is_definition", 5, "bool")],
}


def _payload_class() -> Any:
    """Built here, since generated code is tied to one version of the library."""
    file, field = descriptor_pb2.FileDescriptorProto(name="sparkplug"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        added = file.message_type.add(name=message)
        for name, number, spelt in fields:
            kind = spelt.strip("[]")
            label = field.LABEL_OPTIONAL if kind == spelt else field.LABEL_REPEATED
            if kind in _MESSAGES:
                added.field.add(
                    name=name, number=number, label=label, type=field.TYPE_MESSAGE, type_name=f".{kind}"
                )
            else:
                added.field.add(name=name, number=number, label=label, type=f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Payload"))


Payload = _payload_class()


def decode(payload: bytes) -> Any:
    """None if it is no Sparkplug."""
    try:
        return Payload.FromString(payload) if len(payload) <= MAX_BYTES else None
    except (DecodeError, ValueError, RecursionError):
        return None


def flattened(metrics: Iterable[Any], aliases: dict[int, str], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each present metric with its name, oldest first. A template's member is INSTANCE/MEMBER."""
    for metric in sorted(metrics, key=lambda metric: metric.timestamp):
        known = aliases.get(metric.alias) if metric.HasField("alias") else None
        name = f"{prefix}{metric.name}" if metric.name else known
        if name and not metric.is_historical and not metric.template_value.is_definition:
            yield name, metric
            yield from flattened(metric.template_value.metrics, aliases, f"{name}/")


def raw_value(metric: Any, datatype: int) -> Any:
    """None if it is null or its quality is not good. Raises ValueError if it is neither a number nor text."""
    quality = dict(zip(metric.properties.keys, metric.properties.values, strict=False)).get("Quality")
    if metric.is_null or (quality is not None and quality.int_value != GOOD):
        return None
    field = next(filter(metric.HasField, VALUES), None)
    if field is None or (field in VALUES[:2] and not datatype):
        raise ValueError
    raw = getattr(metric, field)
    if field in VALUES[:2] and (bits := SIGNED_BITS.get(datatype)):
        return (raw + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return raw
