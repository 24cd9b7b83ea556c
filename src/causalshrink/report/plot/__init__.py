"""Plots. Each draws on the axes it is given, or on new ones, and returns them. They need the `plot` extra."""

from causalshrink.report.plot.estimates import coefficients, sensitivity

__all__ = ["coefficients", "sensitivity"]
