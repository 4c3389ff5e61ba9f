-- Risk-set sums: a GROUP BY time and a running sum from the latest time back, within each site and stratum.
-- With r = w exp(eta): at_risk sums r over the risk set, failing over the rows that fail then, and at_risk_j and
-- failing_j sum r z_j likewise. These sums per time identify patients, so no query ever returns them.
{% set stratum = keys | join(", ") %}
{% set vector = range(columns | length if with_columns else 0) %}
WITH {% include "aggregates/cox_rows.sql" %},
{% include "aggregates/scored.sql" %}

risks AS NOT MATERIALIZED (
    SELECT s.*, w * exp(GREATEST(LEAST(eta, {{ bound }}), -{{ bound }})) AS r FROM scored s
),
changes AS (
    SELECT
        {{ stratum }}, t_exit AS t, SUM(y) AS deaths, SUM(y * w) AS death_weight, SUM(r) AS leaving, SUM(y * r) AS failing
        {% for j in vector %}
        , SUM(r * z{{ j }}) AS leaving_{{ j }}, {{ "SUM(y * r * z%d)" % j if tie_shares else "CAST(0 AS DOUBLE)" }} AS failing_{{ j }}
        {% endfor %}
    FROM risks
    GROUP BY {{ stratum }}, t_exit
    {% if "t_entry" in carried %}
    -- A row is at risk after its entry, not at it.
    UNION ALL
    SELECT {{ stratum }}, t_entry, 0, 0, -SUM(r), 0{% for j in vector %}, -SUM(r * z{{ j }}), 0{% endfor %}

    FROM risks
    GROUP BY {{ stratum }}, t_entry
    {% endif %}
),
{% if "t_entry" in carried %}
net_changes AS (
    SELECT
        {{ stratum }}, t, SUM(deaths) AS deaths, SUM(death_weight) AS death_weight, SUM(leaving) AS leaving, SUM(failing) AS failing
        {% for j in vector %}
        , SUM(leaving_{{ j }}) AS leaving_{{ j }}, SUM(failing_{{ j }}) AS failing_{{ j }}
        {% endfor %}
    FROM changes
    GROUP BY {{ stratum }}, t
),
{% endif %}
{% set backwards = "OVER (PARTITION BY " ~ stratum ~ " ORDER BY t DESC ROWS UNBOUNDED PRECEDING)" %}
risk_sets AS (
    SELECT
        {{ stratum }}, t, deaths, death_weight, failing, SUM(leaving) {{ backwards }} AS at_risk
        {% for j in vector %}
        , failing_{{ j }}, SUM(leaving_{{ j }}) {{ backwards }} AS at_risk_{{ j }}
        {% endfor %}
    FROM {{ "net_changes" if "t_entry" in carried else "changes" }}
),
-- Breslow's form has one denominator a time. Efron's has one an event, less a growing share of the failing rows.
denominators AS (
    {% if tie_shares %}
    SELECT {{ stratum }}, t, death_weight / s.deaths AS mass, fraction, GREATEST(at_risk - fraction * failing, 1e-100) AS total
    FROM risk_sets s
    JOIN {{ tie_shares }} f ON f.deaths = s.deaths
    {% else %}
    SELECT {{ stratum }}, t, death_weight AS mass, 0 AS fraction, GREATEST(at_risk, 1e-100) AS total
    FROM risk_sets
    WHERE deaths > 0
    {% endif %}
),
-- a_i sums mass * fraction^i / total, and b_i sums mass * fraction^i / total^2.
jumps AS (
    SELECT
        {{ stratum }}, t,
        {{ emphasis("t") }} AS g,
        SUM(mass * ln(total)) AS logs,
        SUM(mass / total) AS a0,
        SUM(mass * fraction / total) AS a1,
        SUM(mass / total / total) AS b0,
        SUM(mass * fraction / total / total) AS b1,
        SUM(mass * fraction * fraction / total / total) AS b2
    FROM denominators
    GROUP BY {{ stratum }}, t
),
{% set forwards = "OVER (PARTITION BY s." ~ keys | join(", s.") ~ " ORDER BY s.t ROWS UNBOUNDED PRECEDING)" %}
hazards AS (
    SELECT
        s.*, g, logs, a0, a1, b0, b1, b2,
        SUM(COALESCE(g * a0, 0)) {{ forwards }} AS cumulative
        {% for j in vector if with_residuals %}
        , SUM(COALESCE(b0 * at_risk_{{ j }} - b1 * failing_{{ j }}, 0)) {{ forwards }} AS cumulative_{{ j }}
        {% endfor %}
    FROM risk_sets s
    LEFT JOIN jumps j ON j.t = s.t{% for key in keys %} AND j.{{ key }} = s.{{ key }}{% endfor %}

)
