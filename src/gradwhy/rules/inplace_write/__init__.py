"""The rule `inplace-write`; `page.md` explains it."""
