-- Logistic and Poisson models. exp() gets a bounded argument, since PostgreSQL fails on underflow.
WITH {% include "aggregates/design.sql" %},
centred AS NOT MATERIALIZED (
    SELECT site, y, w, shift, CAST(1 AS DOUBLE) AS z0{% for alias in columns %}, {{ alias }} - {{ centre[loop.index0] }} AS z{{ loop.index }}{% endfor %}

    FROM design
),
{% include "aggregates/scored.sql" %}

risks AS NOT MATERIALIZED (
    SELECT s.*, exp(GREATEST(LEAST(eta, {{ bound }}), -{{ bound }})) AS r FROM scored s
),
terms AS (
    SELECT
        site,
        {% if family == "binomial" %}
        w * (y * eta - CASE WHEN eta > 0 THEN eta + ln(1 + 1 / r) ELSE ln(1 + r) END) AS ll,
        w * (y / (1 + r) - (1 - y) * r / (1 + r)) AS u,
        w * r / (1 + r) / (1 + r) AS h
        {% else %}
        CASE WHEN eta > {{ bound }} THEN {{ impossible }} ELSE w * (y * eta - r) END AS ll,
        w * (y - r) AS u,
        w * r AS h
        {% endif %}
        {% for _ in coefficients %}
        , z{{ loop.index0 }}
        {% endfor %}
    FROM risks
)
