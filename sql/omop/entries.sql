-- A person's records of one day are one entry, which ends at the latest of their end dates.
all_entries AS (
    SELECT
        person_id,
        start_date AS entry_date
        {% if needs.end %}
        , MAX(end_date) AS end_date
        {% endif %}
        {% if needs.visit_care_site %}
        , MIN(care_site_id) AS visit_care_site
        {% endif %}
        {% for k in arms %}
        , MAX(COALESCE(in_{{ k }}, 0)) AS arm_{{ loop.index0 }}
        {% endfor %}
    FROM {{ entry_table }}_records
    WHERE {{ entry_condition }}
    GROUP BY person_id, start_date
),
-- stands_for remembers how many entries a row replaced, for the attrition table.
entries AS (
    {% if first_only %}
    SELECT e.*, f.stands_for
    FROM all_entries e
    JOIN (
        SELECT person_id, MIN(entry_date) AS entry_date, COUNT(*) AS stands_for FROM all_entries GROUP BY person_id
    ) f ON f.person_id = e.person_id AND f.entry_date = e.entry_date
    {% else %}
    SELECT e.*, 1 AS stands_for FROM all_entries e
    {% endif %}
),
-- Real databases repeat people and overlap their periods; neither may multiply an entry.
people AS (
    SELECT person_id{% for column in person_columns %}, MIN({{ column }}) AS {{ column }}{% endfor %}

    FROM ({{ person }}) p
    GROUP BY person_id
),
periods AS (
    SELECT
        e.{{ key_columns | join(", e.") }},
        MIN(o.observation_period_start_date) AS period_start,
        MAX(o.observation_period_end_date) AS period_end
    FROM entries e
    JOIN ({{ observation_period }}) o ON o.person_id = e.person_id
    WHERE e.entry_date BETWEEN o.observation_period_start_date AND o.observation_period_end_date
    GROUP BY e.{{ key_columns | join(", e.") }}
),
-- passed counts the rules that an entry passes before it first fails one.
candidates AS (
    SELECT
        e.*,
        {% for column in person_columns %}
        p.{{ column }},
        {% endfor %}
        o.period_end,
        CASE
            {% for rule in entry_rules %}
            WHEN {{ rule }} THEN {{ loop.index0 }}
            {% endfor %}
            ELSE {{ entry_rules | length }}
        END AS passed
    FROM entries e
    LEFT JOIN people p ON p.person_id = e.person_id
    LEFT JOIN periods o ON {{ same_entry("o", "e") }}
),
