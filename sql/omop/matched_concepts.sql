-- The listed concepts that stand for at least one record, in the tables where their set is used.
WITH {% include "omop/concept_members.sql" %}

{% for table in tables if table.sets %}
{{ "UNION" if not loop.first }}
SELECT DISTINCT set_index, listed_id
FROM concept_members
WHERE set_index IN ({{ table.sets | join(", ") }}) AND concept_id IN (SELECT concept_id FROM ({{ table.rows }}) r)
{% endfor %}
