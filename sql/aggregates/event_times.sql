-- The events at each time of each stratum. Like every sum per time, they stay in the site's own process.
WITH {% include "aggregates/design.sql" %}

SELECT {{ keys | join(", ") }}, t_exit, COUNT(*) AS deaths, SUM(w) AS w
FROM design
WHERE y = 1
GROUP BY {{ keys | join(", ") }}, t_exit
LIMIT {{ most }}
