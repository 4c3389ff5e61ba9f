-- The rows that the model uses, with the design's columns.
{{ inputs }},
design AS NOT MATERIALIZED (
    SELECT
        site,
        {% for alias in carried %}
        {{ alias }},
        {% endfor %}
        {{ weight }} AS w,
        {{ shift }} AS shift
        {% for alias, value in columns.items() %}
        , {{ value }} AS {{ alias }}
        {% endfor %}
    FROM inputs
    WHERE state = 1
)
