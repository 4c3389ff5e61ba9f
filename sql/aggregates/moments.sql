-- Columns about each site's own means: raw cross-products lose half their digits on a calendar year.
WITH {% include "aggregates/design.sql" %},
vectors AS NOT MATERIALIZED (
    SELECT site, w{% for value in vector %}, {{ value }} AS z{{ loop.index }}{% endfor %}

    FROM design
),
means AS (
    SELECT site{% for _ in vector %}, SUM(w * z{{ loop.index }}) / SUM(w) AS mean_{{ loop.index }}{% endfor %}

    FROM vectors
    GROUP BY site
),
terms AS (
    SELECT
        v.site,
        ln(v.w) AS ll,
        v.w AS h,
        CAST(1 AS DOUBLE) AS z0
        {% for _ in vector %}
        , v.z{{ loop.index }} - m.mean_{{ loop.index }} AS z{{ loop.index }}, m.mean_{{ loop.index }}
        {% endfor %}
    FROM vectors v
    JOIN means m ON m.site = v.site
)
