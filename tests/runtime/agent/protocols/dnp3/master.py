"""A DNP3 master on opendnp3, which polls every class, or only asks for events and then listens.

master.py PORT [listening]
"""

import json
import sys
import time

import opendnp3 as dnp3


def say(**heard):
    sys.stdout.write(json.dumps(heard) + "\n")
    sys.stdout.flush()


class Measurements(dnp3.ISOEHandler):
    def BeginFragment(self, info):
        pass

    def EndFragment(self, info):
        pass

    def Process(self, info, values):
        for point in values:
            said = point.value
            say(
                object=info.gv.name,
                index=point.index,
                value=said.value,
                flags=said.flags.value & 0x7F,
                time=said.time.value,
            )


class Indications(dnp3.IMasterApplication):
    def OnReceiveIIN(self, iin):
        bits = dnp3.IINBit.CLASS1_EVENTS, dnp3.IINBit.EVENT_BUFFER_OVERFLOW
        say(**{bit.name: iin.IsSet(bit) for bit in bits})

    def OnOpen(self):
        say(link="open")


soon = dnp3.TimeDuration.Milliseconds(100)
manager, handler, application = dnp3.DNP3Manager(1), Measurements(), Indications()
hosts = [dnp3.IPEndpoint("127.0.0.1", int(sys.argv[1]))]
channel = manager.AddTCPClient(
    "link", dnp3.LogLevels(0), dnp3.ChannelRetry(soon, soon), hosts, "127.0.0.1", None
)
config = dnp3.MasterStackConfig()
config.link.LocalAddr, config.link.RemoteAddr, config.master.taskRetryPeriod = 7, 1024, soon
master = channel.AddMaster("master", handler, application, config)
master.Enable()
if "listening" in sys.argv:
    time.sleep(600)
master.AddClassScan(dnp3.ClassField.AllClasses(), soon, handler)
while True:
    time.sleep(0.5)
    master.ScanAllObjects(dnp3.GroupVariationID(30, 1), handler)
    master.Scan([dnp3.Header.Range16(30, 5, 0, 0)] * 16 + [dnp3.Header.AllObjects(1, 1)], handler)
    master.DirectOperate(
        dnp3.ControlRelayOutputBlock(),
        0,
        lambda result: say(
            control=result.summary.name, done="SUCCESS" in [point.state.name for point in result.to_list()]
        ),
    )
