"""The rule `stale-gradient`; `page.md` explains it."""
