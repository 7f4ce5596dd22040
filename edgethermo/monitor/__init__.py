"""What turns any model's predictions into a monitor: sensor checks, status, intervals, alarms and ageing.

`screening` comes before the fit, which learns from what it lets through. `program` comes after.
"""
