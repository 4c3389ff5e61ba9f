-- Every row's values. state is 1 for a row that the model uses; its other values say why not.
inputs AS NOT MATERIALIZED (
    SELECT
        {{ site }} AS site,
        {{ state }} AS state
        {% for alias, value in values.items() %}
        , {{ value }} AS {{ alias }}
        {% endfor %}
    FROM {{ table }} t
)
