"""The site file's [dnp3] table."""

from typing import NamedTuple

from edgethermo_runtime.agent.section import DAY_S, Address, Section

KEYS = "host port address master unsolicited keep_alive_s deadband"
LAST_LINK_ADDRESS = 65519


class Dnp3Settings(NamedTuple):
    listener: Address
    address: int
    master: int | None
    unsolicited: bool
    keep_alive_s: float
    deadbands: dict[str, float]
    """By the output's name."""

    @staticmethod
    def read(keys: Section) -> "Dnp3Settings":
        address = keys.integer("address", 1024, 0, LAST_LINK_ADDRESS)
        master = keys.integer("master", None, 0, LAST_LINK_ADDRESS) if "master" in keys else None
        if master == address:
            raise keys.error("master", "must differ from dnp3.address, which is the outstation's own")
        unsolicited = keys.flag("unsolicited", False)
        keep_alive_s = keys.number("keep_alive_s", 300, 0.1, DAY_S)
        table = keys.table("deadband")
        deadbands = {name: table.number(name, None, 0, 3e38) for name in table.keys}
        return Dnp3Settings(keys.listener(20000), address, master, unsolicited, keep_alive_s, deadbands)
