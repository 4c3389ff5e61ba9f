-- Score residuals by row or by cluster, whose cross-products are the middle of the robust variance.
{% include "aggregates/cox_exposure.sql" %},
terms AS (
    SELECT
        0 AS site, CAST(0 AS DOUBLE) AS ll, CAST(0 AS DOUBLE) AS u, CAST(1 AS DOUBLE) AS h
        {% for j in range(columns | length) %}
        , {{ "SUM" if "cluster_key" in carried }}((w * y - expected) * z{{ j }} + from_means_{{ j }}) AS z{{ j }}
        {% endfor %}
    FROM exposed
    {{ "GROUP BY cluster_key" if "cluster_key" in carried }}
)
