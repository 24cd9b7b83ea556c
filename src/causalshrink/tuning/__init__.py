"""Rules that choose a penalty."""
