"""The learned policy: a history of reuse, a model of its hazard, and the policy that joins them."""
