"""The site file's [iec104] table."""

import ipaddress
from typing import NamedTuple

from edgethermo_runtime.agent.section import Address, Section

KEYS = "host port local_time masters k w t1_s t2_s t3_s"


class Iec104Settings(NamedTuple):
    address: Address
    local_time: bool
    masters: dict[str, str]
    """The master's name for each IP address. With none, whoever connects is the master ""."""
    k: int
    w: int
    t1_s: float
    t2_s: float
    t3_s: float

    @staticmethod
    def read(keys: Section) -> "Iec104Settings":
        """The ranges and defaults are the standard's. It wants w and t2 within two thirds of k and t1."""
        k, t1_s = keys.integer("k", 12, 1, 32767), keys.number("t1_s", 15, 1, 255)
        w = keys.integer("w", max(1, min(8, 2 * k // 3)), 1, 32767)
        t2_s = keys.number("t2_s", min(10, t1_s * 2 / 3), 0.1, 255)
        if t2_s >= t1_s:
            raise keys.error("t2_s", f"must be less than t1_s, which is {t1_s:g}")
        t3_s = keys.number("t3_s", 20, 1, 48 * 3600)
        masters = _masters(keys.table("masters"))
        return Iec104Settings(
            keys.listener(2404), keys.flag("local_time", False), masters, k, w, t1_s, t2_s, t3_s
        )

    def master_at(self, host: str) -> str | None:
        return self.masters.get(_canonical(host)) if self.masters else ""


def _masters(keys: Section) -> dict[str, str]:
    masters: dict[str, str] = {}
    for name in keys.keys:
        try:
            hosts = list(map(_canonical, keys.texts(name)))
        except ValueError:
            raise keys.error(name, "must be an IP address, or a list of them") from None
        if masters.keys() & hosts:
            raise keys.error(name, "has the address of another master")
        masters |= dict.fromkeys(hosts, name)
    return masters


def _canonical(host: str) -> str:
    return str(ipaddress.ip_address(host.partition("%")[0]))
