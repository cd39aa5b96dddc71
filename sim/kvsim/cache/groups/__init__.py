"""Layer groups: each kind says which blocks its layers keep, and where a hit may end."""
