"""Token eviction within a running sequence, after OpenVINO GenAI: how many blocks go, and which."""
