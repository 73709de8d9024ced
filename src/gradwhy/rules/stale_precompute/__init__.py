"""The rule `stale-precompute`; `page.md` explains it."""
