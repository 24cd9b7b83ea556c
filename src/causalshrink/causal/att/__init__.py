"""The effect on the treated, from a model of the untreated outcome fitted to the controls."""
