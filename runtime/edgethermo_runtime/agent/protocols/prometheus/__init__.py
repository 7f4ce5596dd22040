"""Prometheus: results and the agent's health, as metrics over HTTP."""

import logging
from contextlib import ExitStack

from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import Protocol
from edgethermo_runtime.agent.section import Section

log = logging.getLogger(__name__)


class Prometheus(Protocol):
    tables = ("metrics",)
    libraries = {".metrics": "prometheus-client"}  # noqa: RUF012

    def __init__(self, site: Section) -> None:
        self.address = site.table("metrics").allow("host port").listener(9464)

    def connect(self, hub: Hub, connections: ExitStack) -> None:
        from edgethermo_runtime.agent.protocols.prometheus.metrics import serve_metrics

        serve_metrics(self.address, hub, connections)
        log.info("Serving metrics on http://%s/metrics.", self.address)
