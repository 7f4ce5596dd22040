import json
import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgethermo_runtime.agent.protocols.mqtt.payloads import Subscribed, read_payload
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


@given(st.binary() | st.sampled_from([b"[" * 60_000, b"9" * 5000, b"9" * 400, b"NaN", b"-Infinity", b"{}"]))
def test_no_payload_breaks_the_reader(payload):
    for reading in read_payload([BARE, NESTED], payload, False, 0):
        assert not math.isinf(reading.value)
