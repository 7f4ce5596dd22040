"""When an asset's new normal starts."""

from datetime import date, datetime, time, timedelta

from edgethermo_runtime.interface import Timing
from edgethermo_runtime.stepping.clock import Clock


def normal_from(repaired: date | None, timing: Timing, last: float) -> float | None:
    """In seconds, as `timing` counts them. None unless there was a repair before the time `last`."""
    if repaired is None:
        return None
    # The day of a repair holds both the old normal and the new.
    moment = repaired if isinstance(repaired, datetime) else datetime.combine(repaired + timedelta(1), time())
    clock = Clock(timing)
    seconds = clock.seconds(moment.replace(tzinfo=clock.zone and (moment.tzinfo or clock.zone)))
    return seconds if seconds < last else None
