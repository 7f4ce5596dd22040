"""Pieces of site files for a live agent."""

PERIOD_S = 0.25


def mqtt(broker, keys=""):
    return f"zone = 'UTC'\n[mqtt]\nhost = '127.0.0.1'\nport = {broker.port}\ntopic = 'plant'\n{keys}\n"


def line(device):
    return f"[modbus.relay]\nhost = '127.0.0.1'\nport = {device.port}\npoll_s = 0.03\ntimeout_s = 0.3\n"


def oil(register=0, asset=None):
    table = f"assets.{asset}.channels.oil" if asset else "channels.oil"
    return f"[{table}]\nmodbus = 'relay'\nregister = {register}\ntype = 'int16'\nscale = 0.1\n"


def relay(device):
    return line(device) + oil()


def is_good(result):
    return result["status"] == "good"
