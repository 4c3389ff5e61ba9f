-- For each variable that could be ambiguous (mixed units, two values for one person), whether it is.
SELECT
    {% for condition in conditions %}
    CASE WHEN {{ condition }} THEN 1 ELSE 0 END AS conflict_{{ loop.index0 }}{{ "," if not loop.last }}
    {% endfor %}
FROM {{ screened }} s
WHERE passed = {{ rules }}
