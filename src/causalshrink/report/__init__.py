"""Tables and plots, built from results' public fields."""
