-- For the Poisson likelihood's log(y!), which not every engine can compute.
WITH {% include "aggregates/design.sql" %}

SELECT site, y, SUM(w) AS w FROM design WHERE y > 1 GROUP BY site, y
