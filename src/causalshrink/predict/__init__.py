"""Shrinkage predictors with scikit-learn's interface."""
