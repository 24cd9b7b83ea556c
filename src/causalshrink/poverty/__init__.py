"""Small-area estimates of poverty from a survey and a census."""
