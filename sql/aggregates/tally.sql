-- Counts by site of the rows that meet each condition.
WITH {{ inputs }}
SELECT
    site
    {% for condition in conditions %}
    , SUM(CASE WHEN {{ condition }} THEN 1 ELSE 0 END) AS n{{ loop.index0 }}
    {% endfor %}
    {% if people %}
    , COUNT(DISTINCT CASE WHEN state = 1 THEN person_key END) AS people
    {% endif %}
FROM inputs
GROUP BY site
