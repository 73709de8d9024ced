"""Running the rules: on a watched program, on source alone, and across the processes of a job."""
