-- Every concept that each line of a concept set stands for. A concept is its own descendant.
concept_lines AS (
    SELECT * FROM (VALUES
    {% for set_index, member in lines %}
        ({{ set_index }}, {{ member.concept }}, {{ member.descendants | int }}, {{ member.excluded | int }}, {{ member.mapped | int }}){{ "," if not loop.last }}
    {% endfor %}
    ) AS listed (set_index, concept_id, with_descendants, excluded, with_mapped)
),
{{ "concept_tree" if relationships else "concept_members" }} AS (
    SELECT set_index, concept_id AS listed_id, CAST(concept_id AS BIGINT) AS concept_id, excluded, with_mapped
    FROM concept_lines
    {% if ancestors %}
    UNION ALL
    SELECT l.set_index, l.concept_id, a.descendant_concept_id, l.excluded, l.with_mapped
    FROM concept_lines l
    JOIN ({{ ancestors }}) a ON a.ancestor_concept_id = l.concept_id
    WHERE l.with_descendants = 1
    {% endif %}
)
{% if relationships %}
, concept_members AS (
    SELECT set_index, listed_id, concept_id, excluded FROM concept_tree
    UNION ALL
    SELECT t.set_index, t.listed_id, r.concept_id_1, t.excluded
    FROM concept_tree t
    JOIN ({{ relationships }}) r ON r.concept_id_2 = t.concept_id
    WHERE t.with_mapped = 1 AND r.relationship_id = 'Maps to' AND r.invalid_reason IS NULL
)
{% endif %}
