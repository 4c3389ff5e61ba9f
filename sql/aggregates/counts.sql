-- Several count tables for all sites in one scan. A row's cell is null in a table for which it lacks a value.
WITH {{ inputs }},
cells AS (
    SELECT site{{ ", person_key" if people }}{% for cell in cells %}, {{ cell }} AS cell_{{ loop.index0 }}{% endfor %}

    FROM inputs
    WHERE state = 1
)
SELECT site, COALESCE({% for _ in cells %}cell_{{ loop.index0 }}, {% endfor %}-1) AS cell, {{ "COUNT(DISTINCT person_key)" if people else "COUNT(*)" }} AS n
FROM cells
{% if cells | length > 1 %}
GROUP BY GROUPING SETS ({% for _ in cells %}{{ ", " if not loop.first }}(site, cell_{{ loop.index0 }}){% endfor %})
{% else %}
GROUP BY site, cell_0
{% endif %}
