-- The values of several columns with their counts, in one scan. In each row, one of the columns is not null.
SELECT {{ columns | join(", ") }}, COUNT(*) AS n
FROM (
    SELECT {% for alias, value in columns.items() %}{{ ", " if not loop.first }}{{ value }} AS {{ alias }}{% endfor %}

    FROM {{ table }} t
    WHERE {{ condition }}
) v
GROUP BY GROUPING SETS ({% for alias in columns %}{{ ", " if not loop.first }}({{ alias }}){% endfor %})
LIMIT {{ most }}
