"""Plots. Each draws on the axes it is given, or on new ones, and returns them. They need the `plot` extra."""

from causalshrink.report.plot.diagnostics import balance, confidence_set, counterfactuals
from causalshrink.report.plot.estimates import coefficients, sensitivity
from causalshrink.report.plot.penalties import cross_validation, geometry, path
from causalshrink.report.plot.poverty import areas

__all__ = [
    "areas",
    "balance",
    "coefficients",
    "confidence_set",
    "counterfactuals",
    "cross_validation",
    "geometry",
    "path",
    "sensitivity",
]
