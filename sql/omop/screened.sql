-- Every entry, with the number of rules that it passed and its variables.
-- Where each person has one entry, the person alone identifies it, and every join and grouping has one key less.
{% set key_columns = ["person_id"] if first_only else ["person_id", "entry_date"] %}
{% set key = key_columns | join(", ") %}
{% macro same_entry(a, b) %}{% for name in key_columns %}{{ " AND " if not loop.first }}{{ a }}.{{ name }} = {{ b }}.{{ name }}{% endfor %}{% endmacro %}
WITH
{% if lines %}
{% include "omop/concept_members.sql" %},
concept_sets AS (
    SELECT
        concept_id
        {% for k in sets %}
        , CAST(MAX(CASE WHEN set_index = {{ k }} THEN 1 ELSE 0 END)
            - MAX(CASE WHEN set_index = {{ k }} THEN excluded ELSE 0 END) AS TINYINT) AS in_{{ k }}
        {% endfor %}
    FROM concept_members
    GROUP BY concept_id
),
{% endif %}
{% for table in tables %}
{% include "omop/records.sql" %}

{% endfor %}
{% include "omop/entries.sql" %}

{% for table in tables if table.facts or table.counts %}
{% include "omop/facts.sql" %}

{% endfor %}
screened AS (
    SELECT
        c.person_id,
        c.entry_date,
        c.stands_for,
        CASE
            WHEN c.passed < {{ entry_rules | length }} THEN c.passed
            {% for rule in record_rules %}
            WHEN {{ rule }} THEN {{ entry_rules | length + loop.index0 }}
            {% endfor %}
            ELSE {{ entry_rules | length + record_rules | length }}
        END AS passed
        {% for alias, value in values.items() %}
        , {{ value }} AS {{ alias }}
        {% endfor %}
    FROM candidates c
    {% for table in tables %}
    {% for part in ("facts", "counts", "picks") if table[part] %}
    {% set step = table.name ~ "_" ~ part %}
    LEFT JOIN {{ step }} ON {{ same_entry(step, "c") }}
    {% endfor %}
    {% endfor %}
    {% for alias, query in queries.items() %}
    LEFT JOIN (
        SELECT person_id, MIN(result) AS least_result, MAX(result) AS greatest_result FROM ({{ query }}) r GROUP BY person_id
    ) {{ alias }} ON {{ alias }}.person_id = c.person_id
    {% endfor %}
)
SELECT * FROM screened
