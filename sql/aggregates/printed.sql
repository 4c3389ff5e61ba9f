-- The whole of a one-pass study as one SELECT. A query cannot refuse bad input, so it counts it for the fit to refuse.
{{ steps }},
sums AS (
    SELECT
        site
        {% for name in keys %}
        , {{ name }}
        {% endfor %}
        {% for name, sum in sums.items() %}
        , {{ sum }} AS {{ name }}
        {% endfor %}
    FROM {{ rows }}
    GROUP BY {{ (["site"] + keys) | join(", ") }}
),
census AS (
    SELECT
        site,
        SUM(CASE WHEN state = 1 THEN 0 ELSE 1 END) AS unused_rows,
        SUM(CASE WHEN state = 1 AND ({{ fault }}) THEN 1 ELSE 0 END) AS faulty_rows
    FROM inputs
    GROUP BY site
)
SELECT
    '{{ fingerprint }}' AS rowless_study,
    CASE WHEN {{ objections | join(" OR ") or "1 = 0" }} THEN 1 ELSE 0 END AS faulty_cohort,
    {{ "c.site AS site," if by_site }}
    c.unused_rows,
    c.faulty_rows
    {% for name in keys + sums | list %}
    , s.{{ name }}
    {% endfor %}
FROM census c
LEFT JOIN sums s ON s.site = c.site
