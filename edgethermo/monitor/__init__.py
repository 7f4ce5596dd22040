"""What turns any model's predictions into a monitor.

Before the fit, `screening` sets up the `sensors` and their `limits` and `jumps`, and the fit learns from what
they let through. After it, `program` takes the `answers`, and adds their `status` and `intervals`. It latches
as `alarms` what `conditions`, `residuals`, `phases` and the `nameplate` find.
"""
