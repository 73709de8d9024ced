"""Running a program exactly as Python does."""
