"""Features, networks, scaling, the policy and the critics."""
