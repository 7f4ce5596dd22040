"""The agent without its network, on clocks that the test moves."""

from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from edgethermo_runtime.agent.hub import Hub
from edgethermo_runtime.agent.protocols import read_site
from edgethermo_runtime.agent.release import Release
from edgethermo_runtime.agent.sampling import Reading
from edgethermo_runtime.agent.uptime import Now
from edgethermo_runtime.bundle import Bundle

HOUR, DAY = 3600, 86_400
START = datetime(2024, 6, 3, tzinfo=UTC).timestamp()


class Gateway:
    """Its clocks stand a second past the hour until the test moves them."""

    def __init__(
        self,
        folder,
        bundle,
        keys="zone = 'UTC'",
        wall=START,
        channels=("oil",),
        registers="",
        channel_keys="",
    ):
        (folder / "site.toml").write_text(
            f"checkpoint_s = {3 * HOUR}\nlate_s = 0\n{keys}\n[registers]\n{registers}\n"
            f"[mqtt]\nhost = 'localhost'\ntopic = 'plant'\n"
            + "".join(
                f"[channels.{name}]\ntopic = 'in'\nfield = 'oil'\ntime_field = 'time'\n{channel_keys}\n"
                for name in channels
            )
        )
        self.site, self.protocols = read_site(folder / "site.toml")
        self.state, self.bundle = folder / "state", bundle
        self.now = Now(wall + 1, 10 * HOUR, "first boot")
        self.start()

    def start(self):
        self.hub = Hub(self.state, self.site)
        self.asset, self.store = self.hub.assets[""], self.hub.store
        self.install(self.bundle)
        self.wait(0)

    def add_to_site(self, after, keys):
        self.hub.checkpoint(self.now)
        self.kill()
        file = self.asset.site.path
        file.write_text(file.read_text().replace(after, f"{after}\n{keys}"))
        self.site, self.protocols = read_site(file)
        self.start()

    @contextmanager
    def serving(self, table):
        """Connects one protocol. Gives a function that lets it publish, and counts its waiting events."""
        (protocol,) = (protocol for protocol in self.protocols if table in protocol.tables)

        def queued():
            protocol.publish(self.hub.running, self.now)
            return self.hub.figures[f"{table}_queued_events"].read()

        with ExitStack() as connections:
            protocol.connect(self.hub, connections)
            yield queued

    def install(self, bundle):
        release = Release(Bundle(bundle), self.asset.site)
        for protocol in self.protocols:
            protocol.admit(self.hub, self.asset, release.interface)
        self.asset.take_up(release, self.now, release.bundle.manifest.asset)
        self.hub.checkpoint(self.now)
        self.bundle = bundle

    def kill(self):
        self.store.close()

    def reboot(self, wall):
        self.kill()
        self.now = Now(wall, 30, self.now.boot + " again")
        self.start()

    def wait(self, seconds):
        self.now = self.now._replace(wall=self.now.wall + seconds, uptime=self.now.uptime + seconds)
        self.hub.advance([], self.now)

    def set_clock(self, by_s):
        self.now = self.now._replace(wall=self.now.wall + by_s)
        self.wait(0)

    def read(self, oil, stamp=None):
        sources = self.asset.site.sources.values()
        self.hub.advance([Reading(source, oil, self.now.uptime, stamp) for source in sources], self.now)

    def hours(self, *oils):
        for oil in oils:
            self.wait(HOUR / 2)
            self.read(oil)
            self.wait(HOUR / 2)

    def sent(self, alarm=None):
        """The results in the record, or the changes of one alarm."""
        return [
            entry.body
            for entry in self.store.record.entries(0)
            if entry.kind != "life_used" and entry.body.get("alarm") == alarm
        ]

    def column(self, name):
        return [(result | result["outputs"] | result["alarms"])[name] for result in self.sent()]

    @property
    def present(self):
        return self.asset.present.at(self.now.uptime)
