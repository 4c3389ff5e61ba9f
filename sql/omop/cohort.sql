-- The entries that passed every rule. Each expression variable is a step, so that later ones can use it.
WITH cohort_0 AS (
    SELECT * FROM {{ screened }} s WHERE passed = {{ rules }}
)
{% for alias, expression in expressions.items() %}
, cohort_{{ loop.index }} AS (
    SELECT c.*, {{ expression }} AS {{ alias }} FROM cohort_{{ loop.index0 }} c
)
{% endfor %}
SELECT person_id, entry_date{% for alias in outputs %}, {{ alias }}{% endfor %}

FROM cohort_{{ expressions | length }}
