-- Times that differ from an earlier one by rounding noise alone, each with the time that it stands for.
WITH {% include "aggregates/design.sql" %},
times AS (
    SELECT DISTINCT site, t_exit AS t FROM design
    {% if "t_entry" in carried %}
    UNION SELECT site, t_entry FROM design
    {% endif %}
),
gaps AS (
    SELECT site, t, t - LAG(t) OVER (PARTITION BY site ORDER BY t) AS gap FROM times
),
runs AS (
    SELECT
        site,
        t,
        MAX(CASE WHEN gap <= {{ tied }} * abs(t) THEN NULL ELSE t END)
            OVER (PARTITION BY site ORDER BY t ROWS UNBOUNDED PRECEDING) AS meant
    FROM gaps
)
SELECT site, t, meant FROM runs WHERE meant < t
