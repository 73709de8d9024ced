"""The notes that `monitor` and `observe` share: the ledger, the leaves, the sites, and when to inspect."""
