"""The rule `shared-graph`; `page.md` explains it."""
