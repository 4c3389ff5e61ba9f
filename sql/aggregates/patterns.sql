-- How often each combination of values occurs at each site.
WITH {{ inputs }}
SELECT site, {{ variables | join(", ") }}, COUNT(*) AS n
FROM inputs
WHERE state = 1
GROUP BY site, {{ variables | join(", ") }}
