"""Seeded designs with a known truth."""
