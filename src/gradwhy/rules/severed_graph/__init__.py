"""The rule `severed-graph`; `page.md` explains it."""
