"""Eviction policies and their contract. Users import these through `kvsim`."""

# A new policy is one file and one line here. Modules load on first use.
POLICIES = {
    "none": "kvsim_policies.no_cache:NoCache",
    "ref-zero": "kvsim_policies.ref_zero:RefZero",
    "lru": "kvsim_policies.lru:Lru",
    "fifo": "kvsim_policies.fifo:Fifo",
    "lfu": "kvsim_policies.lfu:Lfu",
    "mru": "kvsim_policies.mru:Mru",
    "filo": "kvsim_policies.filo:Filo",
    "slru": "kvsim_policies.slru:Slru",
    "tlru": "kvsim_policies.tlru:Tlru",
    "arc": "kvsim_policies.arc:Arc",
    "vllm-arc": "kvsim_policies.vllm_arc:VllmArc",
    "s3fifo": "kvsim_policies.s3fifo:S3Fifo",
    "sieve": "kvsim_policies.sieve:Sieve",
    "gdsf": "kvsim_policies.gdsf:Gdsf",
    "lru-k": "kvsim_policies.lru_k:LruK",
    "ttl": "kvsim_policies.ttl:Ttl",
    "random": "kvsim_policies.random_leaf:RandomLeaf",
    "flop-efficiency": "kvsim_policies.flop_efficiency:FlopEfficiency",
    "flop-lru": "kvsim_policies.flop_lru:FlopLru",
    "marconi": "kvsim_policies.marconi:Marconi",
    "learned": "kvsim_policies.learned.policy:Learned",
    "belady": "kvsim_policies.belady:Belady",
}
