"""The matrix interface: storage, implicit centring and weighting, partialling out."""
