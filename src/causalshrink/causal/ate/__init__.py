"""Doubly robust average effects of a binary treatment."""
