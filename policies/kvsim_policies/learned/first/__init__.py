"""The first version of `learned`, unchanged. Baselines that were stored with it are checked with it."""
