import json
import math
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgethermo_runtime.agent.protocols.mqtt.payloads import Subscribed, read_payload
from edgethermo_runtime.agent.section import Section
from edgethermo_runtime.agent.site import Scaling

BARE = Subscribed(name="oil", scaling=Scaling(), topic="t")
NESTED = Subscribed(
    name="oil",
    scaling=Scaling(),
    topic="t",
    field=("values", "oil"),
    time_field=("time",),
    quality_field=("q",),
    good=("GOOD", 192),
)


@pytest.mark.parametrize(
    ("changes", "value", "stamp", "fault"),
    [
        ({}, 61.5, 1.7e9, None),
        ({"time": 1.7e12, "q": 192}, 61.5, 1.7e9, None),
        ({"time": "2024-05-31T14:00:00Z"}, 61.5, datetime(2024, 5, 31, 14, tzinfo=UTC), None),
        ({"values": {"oil": "61.5"}}, 61.5, 1.7e9, None),
        ({"values": {"oil": None}}, math.nan, 1.7e9, None),
        ({"values": {"oil": 1e300}}, math.nan, 1.7e9, None),
        ({"q": "BAD"}, math.nan, 1.7e9, None),
        ({"values": {}}, math.nan, None, "unreadable"),
        ({"time": "noon"}, math.nan, None, "unreadable"),
        ({"time": None}, math.nan, None, "unreadable"),
        ({"padding": "x" * 70_000}, math.nan, None, "unreadable"),
    ],
)
def test_fields_stamps_and_quality(changes, value, stamp, fault):
    payload = json.dumps({"time": 1.7e9, "q": "GOOD", "values": {"oil": 61.5}} | changes).encode()
    (reading,) = read_payload([NESTED], payload, False, 0)
    assert reading.value == pytest.approx(value, nan_ok=True)
    assert (reading.stamp, reading.fault) == (stamp, fault)


@pytest.mark.parametrize(
    ("keys", "payload", "value", "ends_standing"),
    [
        ({"field": ["v", 0]}, b'{"v": [21.5]}', 21.5, False),
        ({"field": -1}, b"[1, 2]", 2, False),
        ({"field": ["v", 1]}, b'{"v": [21.5]}', math.nan, False),
        ({"field": ["v", 0]}, b'{"v": "21.5"}', math.nan, True),
        ({}, b"ON", 1, False),
        ({}, b'"OFF"', 0, False),
        ({}, b"open", math.nan, True),
        ({"field": "v"}, b'{"v": 2', math.nan, False),
        ({"words": {"Open": 1, "on": 5}}, b"open\n", 1, False),
        ({"words": {"Open": 1, "on": 5}, "field": "v", "scale": 2}, b'{"v": "On"}', 10, False),
    ],
)
def test_indexes_and_words(keys, payload, value, ends_standing):
    (reading,) = read_payload(
        [Subscribed.read("fan", Section({"topic": "t"} | keys, Path()))], payload, False, 0
    )
    assert reading.value == pytest.approx(value, nan_ok=True)
    assert (reading.fault, reading.ends_standing) == (
        "unreadable" if math.isnan(value) else None,
        ends_standing,
    )


@given(st.binary() | st.sampled_from([b"[" * 60_000, b"9" * 5000, b"9" * 400, b"NaN", b"-Infinity", b"{}"]))
def test_no_payload_breaks_the_reader(payload):
    for reading in read_payload([BARE, NESTED], payload, False, 0):
        assert not math.isinf(reading.value)
