-- The design, centred within strata, with rounding noise taken out of its times.
{% include "aggregates/design.sql" %},
centred AS NOT MATERIALIZED (
    SELECT
        d.site,
        {% for alias in carried %}
        {% if noisy_times and alias in ("t_entry", "t_exit") %}
        COALESCE(n_{{ alias }}.meant, d.{{ alias }}) AS {{ alias }},
        {% else %}
        d.{{ alias }},
        {% endif %}
        {% endfor %}
        d.w,
        d.shift - m.shift AS shift
        {% for alias in columns %}
        , d.{{ alias }} - m.{{ alias }} AS z{{ loop.index0 }}
        {% endfor %}
    FROM design d
    JOIN {{ means }} m ON {% for key in keys %}{{ " AND " if not loop.first }}m.{{ key }} = d.{{ key }}{% endfor %}

    {% for alias in carried if noisy_times and alias in ("t_entry", "t_exit") %}
    LEFT JOIN {{ noisy_times }} n_{{ alias }} ON n_{{ alias }}.site = d.site AND n_{{ alias }}.t = d.{{ alias }}
    {% endfor %}
)
