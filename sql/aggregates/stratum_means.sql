-- Centring within each stratum changes no Cox likelihood, and keeps exp() in range.
WITH {% include "aggregates/design.sql" %}

SELECT {{ keys | join(", ") }}, SUM(w * shift) / SUM(w) AS shift{% for alias in columns %}, SUM(w * {{ alias }}) / SUM(w) AS {{ alias }}{% endfor %}

FROM design
GROUP BY {{ keys | join(", ") }}
