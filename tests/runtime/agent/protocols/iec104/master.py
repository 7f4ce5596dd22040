"""An IEC 104 master on lib60870, which is under the GPL and so runs as a program of its own.

master.py PORT COMMON_ADDRESS...
"""

import json
import socket
import struct
import sys
import threading
import time
from datetime import UTC, datetime

import c104


def say(**news):
    sys.stdout.write(json.dumps(news) + "\n")
    sys.stdout.flush()


def on_receive(
    point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage
) -> c104.ResponseState:
    flags = [
        name
        for name in ("Invalid", "NonTopical", "Substituted")
        if getattr(c104.Quality, name) in point.quality
    ]
    place = {"station": point.station.common_address, "address": point.io_address}
    say(**place, type=message.type.name, cause=message.cot.name, value=point.value, flags=flags)
    return c104.ResponseState.SUCCESS


def on_new_point(client: c104.Client, station: c104.Station, io_address: int, point_type: c104.Type) -> None:
    station.add_point(io_address, point_type).on_receive(on_receive)


def on_frame(connection: c104.Connection, data: bytes) -> None:
    """The client keeps each point to the type that it first heard, so events are read from its frames."""
    frame = c104.explain_bytes_dict(data)
    if frame.get("type") == c104.Type.M_SP_TB_1:
        state, milliseconds, minute, hour, day, month, year = struct.unpack("<BH5B", data[-8:])
        stamp = datetime(2000 + year, month, day & 31, hour & 31, minute, tzinfo=UTC).timestamp()
        stamp += milliseconds / 1000
        say(event=frame["firstInformationObjectAddress"], value=state, time=stamp, summer=hour >> 7)


def keep_started():
    """Left to itself, the client often connects and never starts data transfer."""
    while True:
        if link.state == c104.ConnectionState.OPEN_MUTED:
            link.unmute()
            time.sleep(0.1)
            if link.state == c104.ConnectionState.OPEN:
                link.interrogation(0xFFFF, wait_for_response=False)
        time.sleep(0.02)


client = c104.Client(command_timeout_ms=20_000)
client.on_new_point(on_new_point)
link = client.add_connection("127.0.0.1", int(sys.argv[1]), c104.Init.MUTED)
link.protocol_parameters.confirm_interval = 1
link.on_receive_raw(on_frame)
stations = [link.add_station(int(address)) for address in sys.argv[2:]]
command = stations[0].add_point(77, c104.Type.C_SC_NA_1)
while socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))):
    time.sleep(0.05)
client.start()
threading.Thread(target=keep_started, daemon=True).start()
while link.state != c104.ConnectionState.OPEN:
    time.sleep(0.02)
command.value = True
say(
    command=command.transmit(c104.Cot.ACTIVATION),
    clock=link.clock_sync(stations[0].common_address),
    interrogation=link.interrogation(stations[0].common_address),
    stranger=link.interrogation(999),
)
time.sleep(600)
