"""Usage reports, and what the estimator has learned from them."""
