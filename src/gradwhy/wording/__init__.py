"""The sentences that the reports of several rules share."""
