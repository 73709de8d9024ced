"""The rule `held-graph`; `page.md` explains it."""
