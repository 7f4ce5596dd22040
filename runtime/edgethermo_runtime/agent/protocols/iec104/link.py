"""The link layer of hat-drivers, with the standard's rules for stopping data transfer."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hat.drivers import iec104, net
from hat.drivers.iec60870 import apci
from hat.drivers.iec60870.apci.common import APDUU, ApduFunction
from hat.drivers.iec60870.apci.transport import Transport

from edgethermo_runtime.agent.protocols.iec104.settings import Iec104Settings


class Iec104Link(apci.Connection):  # type: ignore[misc]
    """The library confirms STOPDT at once, and takes requests while stopped only to discard the answers."""

    async def _process_apduu(self, apdu: Any) -> None:
        if apdu.function != ApduFunction.STOPDT_ACT:
            await super()._process_apduu(apdu)
            return
        self._is_enabled = False
        if self._w:
            await self._write_apdus()
        self.async_group.spawn(self._confirm_stop)

    async def _confirm_stop(self) -> None:
        """Once the master has acknowledged what was sent. If it never does, t1 closes the link."""
        with suppress(ConnectionError):
            await self.drain(wait_ack=True)
            await self._transport.write(APDUU(ApduFunction.STOPDT_CON))

    async def _process_apdui(self, apdu: Any) -> None:
        if not self.is_enabled:
            raise ConnectionError
        await super()._process_apdui(apdu)


async def listen(settings: Iec104Settings, accept: Callable[[Any, str], None]) -> Any:
    """`accept` gets each link and its master's name. A host that is no master is hung up on."""

    def on_connection(socket: Any) -> None:
        if (master := settings.master_at(socket.info.remote_addr.host)) is None:
            socket.close()
            return
        link = Iec104Link(
            Transport(socket),
            always_enabled=False,
            response_timeout=settings.t1_s,
            supervisory_timeout=settings.t2_s,
            test_timeout=settings.t3_s,
            send_window_size=settings.k,
            receive_window_size=settings.w,
            send_queue_size=1024,
            receive_queue_size=16,
        )
        accept(iec104.Connection(link), master)

    try:
        return await net.listen(on_connection, net.TcpAddress(*settings.address), bind_connections=True)
    except OSError as error:
        raise settings.address.unavailable("iec104", error) from None
