-- The information is one cross-product: the rows, weighted by their expected events, less the risk sets' means.
{% set vector = range(columns | length) %}
{% include "aggregates/cox_exposure.sql" %},
terms AS (
{% if martingale %}
    SELECT site, expected AS ll, expected AS u, expected AS h{% for j in vector %}, z{{ j }}{% endfor %} FROM exposed
{% else %}
    SELECT
        site,
        CASE WHEN eta > {{ bound }} THEN {{ impossible }} ELSE w * y * eta END AS ll,
        w * y * {{ emphasis("t_exit") }} - expected AS u,
        expected AS h
        {% for j in vector %}
        , z{{ j }}
        {% endfor %}
    FROM exposed
    UNION ALL
    SELECT
        site, -logs, 0, -g * b0
        {% for j in vector %}
        , {{ "at_risk_%d - b1 / b0 * failing_%d" % (j, j) if with_columns else "0" }}
        {% endfor %}
    FROM hazards
    WHERE deaths > 0
    {% if with_columns and tie_shares %}
    UNION ALL
    SELECT site, 0, 0, -g * (b2 - b1 / b0 * b1){% for j in vector %}, failing_{{ j }}{% endfor %}

    FROM hazards
    WHERE deaths > 1
    {% endif %}
{% endif %}
)
