#!/bin/sh
# The aggregates as a dbt model, and the fit from them: STAYS_CSV=/path/to/trial.csv sh run.sh
set -eu
{
    echo "-- Written by rowless sql. depends_on: {{ ref('stays') }}"
    echo "{% raw %}"
    rowless sql study.toml --table stays
    echo "{% endraw %}"
} > models/stay_sums.sql
dbt run --quiet --no-version-check
rowless run study.toml warehouse.duckdb --aggregates stay_sums --into main --out results
