"""scikit-learn estimators. They validate, convert and call; the mathematics is in the modules.

Nothing is imported here, so that using one family does not load the others.
"""
