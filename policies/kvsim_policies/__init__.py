"""Eviction policies and their contract. Users import these through `kvsim`."""

# A new policy is one file and one line here. Modules load on first use.
POLICIES = {
    "none": "kvsim_policies.no_cache:NoCache",
    "ref-zero": "kvsim_policies.ref_zero:RefZero",
    "lru": "kvsim_policies.lru:Lru",
    "fifo": "kvsim_policies.fifo:Fifo",
    "lfu": "kvsim_policies.lfu:Lfu",
    "flop-efficiency": "kvsim_policies.flop_efficiency:FlopEfficiency",
    "belady": "kvsim_policies.belady:Belady",
}
