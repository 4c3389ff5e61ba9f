"""The SQL templates: omop/ builds cohorts, aggregates/ turns rows into sums."""
