"""The block pool that vLLM's cache and the lower tiers are made of. A policy chooses what it evicts."""
