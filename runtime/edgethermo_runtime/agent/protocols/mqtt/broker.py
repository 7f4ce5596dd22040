"""The MQTT connection: readings in, results out. paho's thread keeps it up."""

import logging
import ssl
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgethermo_runtime.agent.protocols.mqtt.settings import MqttSettings
from edgethermo_runtime.agent.storage.record import Entry
from edgethermo_runtime.errors import BadInput

log = logging.getLogger(__name__)

KEEPALIVE_S = 20


class Broker:
    """`receive` gets each message on `topics`. `wake` is called when there may be more to send.

    Without a `client_id` it only listens, so it can run beside the agent.
    """

    def __init__(
        self,
        mqtt: MqttSettings,
        topics: Sequence[str],
        receive: Callable[[str, bytes, bool], None],
        wake: Callable[[], None] = lambda: None,
        client_id: str = "",
        lost: Callable[[], None] = lambda: None,
    ) -> None:
        self._mqtt, self._topics, self._wake, self._listening = mqtt, sorted(set(topics)), wake, not client_id
        self._lost = lost
        self._in_flight: dict[int, Entry] = {}
        self._acknowledged: deque[int] = deque()
        self.ready = threading.Event()
        """Set while connected and subscribed."""
        self.fault: str | None = None
        self.connections = 0

        def on_message(_client: Client, _data: None, message: MQTTMessage) -> None:
            receive(message.topic, bytes(message.payload), message.retain)

        # A clean session, or the broker would deliver old readings as if they were new.
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_connect_fail, client.on_disconnect = self._on_connect_fail, self._on_disconnect
        client.on_message, client.on_publish = on_message, self._on_publish
        client.max_inflight_messages = 0
        client.reconnect_delay_set(1, 10)
        client.username_pw_set(mqtt.username, mqtt.password)
        if mqtt.tls:
            client.tls_set_context(_tls(mqtt))
        if client_id:
            client.will_set(f"{mqtt.topic}/online", "false", qos=1, retain=True)
        self._client = client

    def __enter__(self) -> "Broker":
        self._client.connect_async(*self._mqtt.address, keepalive=KEEPALIVE_S)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.on_message = self._client.on_disconnect = None
        if self.ready.is_set() and not self._listening:
            farewell = self._client.publish(f"{self._mqtt.topic}/online", "false", qos=1, retain=True)
            # paho raises if the connection has just gone. The will then says the same.
            with suppress(RuntimeError):
                farewell.wait_for_publish(2)
        self._client.disconnect()

    def send(self, topic: str, payload: str, retain: bool, entry: Entry) -> None:
        """At least once: paho repeats it after a reconnection, until the broker acknowledges it."""
        sent = self._client.publish(topic, payload, qos=1, retain=retain)
        self._in_flight[sent.mid] = entry

    def delivered(self) -> list[Entry]:
        """What the broker has acknowledged since the last call."""
        identifiers = [self._acknowledged.popleft() for _ in range(len(self._acknowledged))]
        return [self._in_flight.pop(mid) for mid in identifiers if mid in self._in_flight]

    def beat(self, topic: str, payload: str | bytes) -> None:
        """Now or never: a heartbeat or a request is not queued or retained, so it cannot grow stale."""
        if self.ready.is_set():
            self._client.publish(topic, payload)

    def _on_connect(self, client: Client, _data: None, _flags: Any, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure:
            self._report(f"refused the connection ({reason}). Check mqtt.username and mqtt.password_file")
        elif self._topics:
            client.subscribe([(topic, 1) for topic in self._topics])
        else:
            self._on_ready()

    def _on_subscribe(
        self, _client: Client, _data: None, _mid: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        for topic, reason in zip(self._topics, reasons, strict=False):
            if reason.is_failure:
                log.warning("The broker refused the subscription to %s.", topic)
        self._on_ready()

    def _on_ready(self) -> None:
        log.info("Connected to the broker at %s.", self._mqtt.address)
        self.fault, self.connections = None, self.connections + 1
        if not self._listening:
            self._client.publish(f"{self._mqtt.topic}/online", "true", qos=1, retain=True)
        self.ready.set()
        self._wake()

    def _on_connect_fail(self, *_: Any) -> None:
        # paho calls this while it handles the exception, and passes no reason.
        self._report(f"cannot be reached ({sys.exc_info()[1]})")

    def _on_disconnect(self, *_: Any) -> None:
        if self.ready.is_set():
            self._lost()
        self.ready.clear()
        self._report(self.fault or "closed the connection")

    def _on_publish(self, _client: Client, _data: None, mid: int, *_: Any) -> None:
        self._acknowledged.append(mid)
        self._wake()

    def _report(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("The broker at %s %s.", self._mqtt.address, fault)
        self.fault = fault


def _tls(mqtt: MqttSettings) -> ssl.SSLContext:
    """A context that checks the broker's certificate and name. Nothing turns that off."""
    try:
        context = ssl.create_default_context(cafile=mqtt.ca_file)
    except ssl.SSLError:
        raise BadInput("mqtt.ca_file must hold certificates in PEM format.") from None
    if mqtt.ca_file:
        # From 3.13 Python refuses an authority without a key usage, such as mosquitto's manual has you make.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if mqtt.cert_file:
            context.load_cert_chain(mqtt.cert_file, mqtt.key_file, password="")
    except ssl.SSLError:
        raise BadInput(
            "mqtt.cert_file and mqtt.key_file must hold a certificate and its unencrypted key, in PEM format."
        ) from None
    return context
