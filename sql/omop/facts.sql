-- All that the study asks of one table, for every entry, from one join. lag_days counts from entry.
{{ table.name }}_matches AS (
    SELECT * FROM (
        SELECT c.entry_date, date_diff('day', c.entry_date, r.start_date) AS lag_days, r.*
        FROM candidates c
        JOIN {{ table.name }}_records r ON r.person_id = c.person_id
        WHERE c.passed = {{ entry_rules | length }}
    ) m
    WHERE {{ table.wanted }}
),
{% if table.facts %}
{{ table.name }}_facts AS (
    SELECT
        {{ key }}
        {% for fact in table.facts %}
        , {{ fact.function }}(CASE WHEN {{ fact.condition }} THEN {{ fact.value }} END) AS {{ fact.alias }}
        {% endfor %}
    FROM {{ table.name }}_matches
    GROUP BY {{ key }}
),
{% endif %}
{% if table.counts %}
-- A concept that is recorded twice on one day counts once.
{{ table.name }}_counts AS (
    SELECT {{ key }}{% for count in table.counts %}, SUM({{ count.alias }}) AS {{ count.alias }}{% endfor %}

    FROM (
        SELECT DISTINCT
            {{ key }}, concept_id, lag_days
            {% for count in table.counts %}
            , CASE WHEN {{ count.condition }} THEN 1 ELSE 0 END AS {{ count.alias }}
            {% endfor %}
        FROM {{ table.name }}_matches
        WHERE {% for count in table.counts %}{{ " OR " if not loop.first }}({{ count.condition }}){% endfor %}

    ) d
    GROUP BY {{ key }}
),
{% endif %}
{% if table.picks %}
-- The mean of the values on the first or last day, which the facts above have found.
{{ table.name }}_picks AS (
    SELECT
        m.{{ key_columns | join(", m.") }}
        {% for pick in table.picks %}
        , AVG(CASE WHEN {{ pick.condition }} AND lag_days = f.{{ pick.value }} THEN value_as_number END) AS {{ pick.alias }}
        {% endfor %}
    FROM {{ table.name }}_matches m
    JOIN {{ table.name }}_facts f ON {{ same_entry("f", "m") }}
    GROUP BY m.{{ key_columns | join(", m.") }}
),
{% endif %}
