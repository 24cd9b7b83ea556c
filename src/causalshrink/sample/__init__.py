"""The one place where user input becomes an estimation sample."""
