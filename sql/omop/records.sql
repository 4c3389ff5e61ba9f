-- The only place where a table of records is read, however many rules and variables use it.
{{ table.name }}_records AS (
    SELECT r.*{% for k in table.sets %}, s.in_{{ k }}{% endfor %}

    FROM ({{ table.rows }}) r
    {% if table.sets %}
    {{ "LEFT " if table.unfiltered }}JOIN (
        SELECT * FROM concept_sets WHERE {% for k in table.sets %}{{ " OR " if not loop.first }}in_{{ k }} = 1{% endfor %}

    ) s ON s.concept_id = r.concept_id
    {% endif %}
    WHERE r.start_date IS NOT NULL AND r.person_id IS NOT NULL
),
