"""The rule `carried-state`; `page.md` explains it."""
