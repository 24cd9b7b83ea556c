"""Estimators of causal effects."""
