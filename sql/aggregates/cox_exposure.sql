-- Each row with its expected number of events, beside the hazards at its exit.
{% include "aggregates/risk_sets.sql" %},
exposed AS NOT MATERIALIZED (
    SELECT
        x.*,
        x.r * (h.cumulative - x.y * COALESCE(h.g * h.a1, 0){{ " - e.cumulative" if "t_entry" in carried }}) AS expected
        {% for j in range(columns | length) if with_residuals %}
        , x.r * (h.cumulative_{{ j }}{{ " - e.cumulative_%d" % j if "t_entry" in carried }}) - CASE
            WHEN x.y = 1
            THEN x.r * (h.b1 * h.at_risk_{{ j }} - h.b2 * h.failing_{{ j }})
                + x.w * (h.a0 * h.at_risk_{{ j }} - h.a1 * h.failing_{{ j }}) / h.death_weight
            ELSE 0
        END AS from_means_{{ j }}
        {% endfor %}
    FROM risks x
    JOIN hazards h ON h.t = x.t_exit{% for key in keys %} AND h.{{ key }} = x.{{ key }}{% endfor %}

    {% if "t_entry" in carried %}
    JOIN hazards e ON e.t = x.t_entry{% for key in keys %} AND e.{{ key }} = x.{{ key }}{% endfor %}

    {% endif %}
)
