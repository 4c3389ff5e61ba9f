-- The values of several columns with their counts, in one scan. In each row, one of the columns is not null.
SELECT {{ columns | join(", ") }}, COUNT(*) AS n
FROM (
    SELECT {% for alias, value in columns.items() %}{{ ", " if not loop.first }}{{ value }} AS {{ alias }}{% endfor %}

    FROM {{ table }} t
    WHERE {{ condition }}
) v
{% if columns | length > 1 %}
GROUP BY GROUPING SETS (({{ columns | join("), (") }}))
{% else %}
GROUP BY c0
{% endif %}
LIMIT {{ most }}
