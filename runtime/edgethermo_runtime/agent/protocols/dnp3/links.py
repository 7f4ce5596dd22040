"""Which TCP connection is the master's. py1815's own server gives the session to whoever connected last."""

import asyncio
import math
from contextlib import suppress

from py1815 import Session, link

from edgethermo_runtime.agent.listener import MAX_CLIENTS
from edgethermo_runtime.agent.protocols.dnp3.settings import Dnp3Settings
from edgethermo_runtime.agent.uptime import uptime

ANSWER_S = 30
"""How long a master has to answer a request for its link status."""
MAX_UNREAD = 1 << 20


class Links:
    """A connection takes the session with a valid frame from the master.

    Until one has, the newest has it, since a master may wait for an unsolicited response before it speaks.
    """

    def __init__(self, session: Session, settings: Dnp3Settings) -> None:
        self.session, self.settings = session, settings
        self.open: list[Dnp3Link] = []
        self.active: Dnp3Link | None = None

    def activate(self, chosen: "Dnp3Link") -> None:
        if self.active and self.active.master is not None:
            self.active.close()
        self.active = chosen
        self.session.connection_reset()

    def attend(self) -> None:
        """Sends what is due: an unsolicited response, or a test of a silent link."""
        if self.active:
            self.active.send(self.session.initiate())
        for each in list(self.open):
            each.check_alive()


class Dnp3Link(asyncio.Protocol):
    def __init__(self, links: Links) -> None:
        self._links, self._frames = links, link.FrameReader()
        self._heard_at, self._asked_at = uptime(), math.inf
        self.master: int | None = None
        """Its address, once it has sent a valid frame."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport, links = transport, self._links
        if len(links.open) >= MAX_CLIENTS:
            next(other for other in links.open if other.master is None).close()
        links.open.append(self)
        if links.active is None or links.active.master is None:
            links.activate(self)

    def data_received(self, data: bytes) -> None:
        links = self._links
        for frame in filter(self._is_from_master, self._frames.feed(data)):
            if links.active is not self:
                links.activate(self)
            self.master, self._heard_at, self._asked_at = frame.source, uptime(), math.inf
            try:
                whole = link.build(frame.control, frame.destination, frame.source, frame.payload)
                self.send(links.session.receive(whole) + links.session.initiate())
            # Whatever goes wrong with one connection's frames, it closes and the agent goes on.
            except Exception:
                self.close()
            if self._transport.is_closing():
                return

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def send(self, frames: bytes) -> None:
        self._transport.write(frames)
        if self._transport.get_write_buffer_size() > MAX_UNREAD:
            self.close()

    def close(self) -> None:
        self._transport.abort()
        with suppress(ValueError):
            self._links.open.remove(self)
        if self._links.active is self:
            self._links.active = None

    def check_alive(self) -> None:
        settings, now = self._links.settings, uptime()
        if now - self._asked_at > ANSWER_S:
            self.close()
        elif now - self._heard_at > settings.keep_alive_s and self._asked_at > now:
            self._asked_at = now
            if (master := settings.master if self.master is None else self.master) is not None:
                request = link.PrimaryFunction.REQUEST_LINK_STATUS
                control = link.control_byte(from_master=False, primary=True, function=request)
                self.send(link.build(control, master, settings.address))

    def _is_from_master(self, frame: link.LinkFrame) -> bool:
        settings = self._links.settings
        master = settings.master if self.master is None else self.master
        ours = frame.destination == settings.address or (frame.is_broadcast and self.master is not None)
        if master is not None:
            return ours and frame.source == master
        return ours and link.is_valid_address(frame.source) and frame.source != settings.address
