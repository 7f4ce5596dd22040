"""Scores a program beside its baselines, and writes that up as metrics.json, report.html and a table."""

from edgethermo.report.assessment import Assessment, assess, evaluate
from edgethermo.report.scores import Outcome

__all__ = ["Assessment", "Outcome", "assess", "evaluate"]
