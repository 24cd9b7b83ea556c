"""Covariances, tests and confidence sets."""
