"""What turns a family's predictions into a monitor: sensor checks, status, intervals, alarms and ageing.

Training calls `check_sensors`, fits on what that lets through, and hands the fits to `build_program`.
"""

from edgethermo.monitor.golden import golden_trace
from edgethermo.monitor.options import TABLES
from edgethermo.monitor.program import build_program
from edgethermo.monitor.screening import Screening, check_sensors

__all__ = ["TABLES", "Screening", "build_program", "check_sensors", "golden_trace"]
