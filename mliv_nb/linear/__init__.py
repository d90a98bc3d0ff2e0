"""Linear instrumental variables, and the solver and sandwich that every family shares."""

from mliv_nb.linear.estimators import jive, liml, ols, tsls

__all__ = ["jive", "liml", "ols", "tsls"]
