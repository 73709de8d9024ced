"""What a trial of `fix` measures, for the judge."""
