"""Payloads are encoded here from the specification, so they share no code with the agent."""

import math
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgethermo_runtime.agent.protocols.mqtt.sparkplug import EdgeNodes, Metric
from edgethermo_runtime.agent.section import Section
from tests.runtime.agent.peers import Agent, until
from tests.runtime.agent.sites import mqtt

NAME, ALIAS, TIME, TYPE, HISTORICAL, NULL, PROPERTIES, INT, LONG, FLOAT, BOOL, TEXT = (
    1, 2, 3, 4, 5, 7, 9, 10, 11, 12, 14, 15
)  # fmt: skip
TEMPLATE = 18
DATA = "spBv1.0/plant/DDATA/gate/T1"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encoded(value, number=None):
    """A dict is a message by field number, and a list is a repeated field."""
    if isinstance(value, list):
        return b"".join(encoded(item, number) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    body = value.encode() if isinstance(value, str) else b"".join(encoded(v, n) for n, v in value.items())
    return varint(number << 3 | 2) + varint(len(body)) + body if number else body


def message(kind, sequence, *metrics):
    topic = f"spBv1.0/plant/{kind}/gate" + "/T1" * kind.startswith("D")
    return topic, encoded({2: list(metrics)} | ({} if sequence is None else {3: sequence}))


def session(number):
    return {NAME: "bdSeq", TYPE: 4, LONG: number}


def born(datatype=9, name="Oil"):
    nodes = EdgeNodes()
    nodes.add(Metric.read("oil", Section({"topic": DATA, "metric": name}, Path())))

    def hear(*parts):
        readings = nodes.read(*message(*parts), False, 0)
        return [
            reading.fault or (None if math.isnan(reading.value) else reading.value) for reading in readings
        ]

    hear("NBIRTH", 254, session(7))
    hear("DBIRTH", 255, {NAME: "Oil", ALIAS: 0, TYPE: datatype, NULL: 1}, {NAME: "Load", ALIAS: 1, TYPE: 9})
    return hear


@pytest.mark.parametrize(
    ("datatype", "fields", "heard"),
    [
        (9, {FLOAT: 52.25}, [52.25]),
        (1, {INT: 0xFB}, [-5]),
        (2, {INT: 0xFFFF_FFFB}, [-5]),
        (4, {LONG: (1 << 64) - 5}, [-5]),
        (6, {INT: 0xFFFB}, [65531]),
        (0, {INT: 0xFFFB}, ["unreadable"]),
        (11, {BOOL: 1}, [1]),
        (12, {TEXT: "OFF"}, [0]),
        (12, {TEXT: "fault"}, ["unreadable"]),
        (9, {NULL: 1}, [None]),
        (9, {FLOAT: 1.0, HISTORICAL: 1}, []),
        (9, {FLOAT: 1.0, PROPERTIES: {1: ["engUnit", "Quality"], 2: [{8: "C"}, {3: 500}]}}, [None]),
        (9, {FLOAT: 1.0, PROPERTIES: {1: ["Quality"], 2: [{3: 192}]}}, [1]),
    ],
)
def test_a_birth_gives_an_alias_its_name_and_its_type(datatype, fields, heard):
    assert born(datatype)("DDATA", 0, {ALIAS: 1, FLOAT: 800.0}, {ALIAS: 0} | fields) == heard


def test_a_template_s_members_and_the_order_of_time():
    members = [{NAME: "Oil", TIME: 2, FLOAT: 2.0}, {NAME: "Oil", TIME: 1, FLOAT: 1.0}]
    assert born(name="Load/Oil")("DDATA", 0, {ALIAS: 1, TEMPLATE: {2: members}}) == [1, 2]


@pytest.mark.parametrize(
    ("between", "is_trusted"),
    [
        (("NDATA", 0), True),
        (("NDEATH", None, session(6)), True),
        (("NDEATH", None, session(7)), False),
        (("DDEATH", 0), False),
        (("NBIRTH", 0, session(8)), False),
        (("DBIRTH", 0, {NAME: "Load", ALIAS: 0, TYPE: 9}), False),
        (("NDATA", 5), False),
    ],
)
def test_aliases_and_values_end_with_a_death_a_new_birth_or_a_lost_message(between, is_trusted):
    hear = born()
    assert hear(*between) == ([] if is_trusted else ["no_answer"])
    assert (
        hear("DDATA", (between[1] or 0) + (between[1] is not None), {ALIAS: 0, FLOAT: 5.0})
        == [5] * is_trusted
    )


@given(st.binary(), st.sampled_from(["DBIRTH", "DDATA"]))
def test_no_payload_breaks_the_reader(payload, kind):
    nodes = EdgeNodes()
    nodes.add(Metric.read("oil", Section({"topic": DATA, "metric": "Oil"}, Path())))
    for content in payload, b"\x12" + varint(len(payload)) + payload:
        assert all(math.isnan(r.value) for r in nodes.read(DATA.replace("DDATA", kind), content, False, 0))


def test_a_value_stands_from_the_birth_until_the_death_and_the_agent_commands_nothing(root, broker, room):
    def send(*parts):
        room.client.publish(*message(*parts))

    commands = []
    room.client.message_callback_add("spBv1.0/plant/NCMD/gate", lambda *given: commands.append(given))
    room.client.subscribe("spBv1.0/plant/NCMD/gate")
    with Agent(root, mqtt(broker) + f"[channels.oil]\ntopic = '{DATA}'\nmetric = 'Oil'"):
        room.next("result", lambda result: result["status"] == "invalid")
        send("NBIRTH", 0, session(0))
        send("DBIRTH", 1, {NAME: "Oil", ALIAS: 9, TYPE: 9, FLOAT: 52.25})
        until(lambda: sum(result["outputs"]["mean_of_3"] == 52.25 for result in room.on("result")) > 2)
        send("DDATA", 2, {ALIAS: 9, FLOAT: 61.5})
        room.next("result", lambda result: result["outputs"]["mean_of_3"] == 61.5)
        send("NDEATH", None, session(0))
        room.next("result", lambda result: result["status"] == "invalid")
    assert not commands
