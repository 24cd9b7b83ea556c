"""Penalised least squares and logit on a design."""
