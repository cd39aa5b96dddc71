"""Results as sentences, tables and command lines."""
