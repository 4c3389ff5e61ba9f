-- For Efron's form: for each number d of tied events that occurs, the shares 0, 1/d, ..., (d - 1)/d.
{% set tie = (keys + ["t_exit"]) | join(", ") %}
WITH {% include "aggregates/cox_rows.sql" %},
ties AS (
    SELECT
        ROW_NUMBER() OVER (PARTITION BY {{ tie }} ORDER BY t_exit) - 1 AS earlier,
        COUNT(*) OVER (PARTITION BY {{ tie }}) AS deaths
    FROM centred
    WHERE y = 1
)
SELECT DISTINCT CAST(deaths AS DOUBLE) AS deaths, CAST(earlier AS DOUBLE) / deaths AS fraction FROM ties
