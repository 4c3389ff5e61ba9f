-- The cumulative hazard at each stratum's mean linear predictor. A long curve is thinned evenly.
{% set stratum = keys | join(", ") %}
{% include "aggregates/risk_sets.sql" %},
curve AS (
    SELECT
        {{ stratum }}, t, cumulative,
        SUM(deaths) OVER (PARTITION BY {{ stratum }} ORDER BY t ROWS UNBOUNDED PRECEDING) AS events,
        ROW_NUMBER() OVER (PARTITION BY {{ stratum }} ORDER BY t DESC) - 1 AS later,
        COUNT(*) OVER (PARTITION BY {{ stratum }}) AS times
    FROM hazards
    WHERE deaths > 0
)
SELECT
    c.{{ keys | join(", c.") }}, c.t, c.cumulative, c.events,
    m.shift{% for alias in columns %} + {{ coefficients[loop.index0] }} * m.{{ alias }}{% endfor %} AS reference
FROM curve c
JOIN {{ means }} m ON {% for key in keys %}{{ " AND " if not loop.first }}m.{{ key }} = c.{{ key }}{% endfor %}

WHERE later % CAST(ceil(CAST(times AS DOUBLE) / {{ most }}) AS BIGINT) = 0
