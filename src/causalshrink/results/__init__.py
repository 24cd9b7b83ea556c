"""Frozen records of what an estimator found."""
