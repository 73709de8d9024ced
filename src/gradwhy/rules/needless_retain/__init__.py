"""The rule `needless-retain`; `page.md` explains it."""
