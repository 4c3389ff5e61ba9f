-- The linear predictor. Where each site is asked about its own coefficients, they come as a table.
scored AS NOT MATERIALIZED (
    SELECT c.*, c.shift{% for coefficient in coefficients %} + {{ coefficient }} * c.z{{ loop.index0 }}{% endfor %} AS eta
    FROM centred c
    {% if points %}
    JOIN (VALUES {{ points | join(", ") }}) AS p (site{% for _ in coefficients %}, b{{ loop.index0 }}{% endfor %}) ON p.site = c.site
    {% endif %}
),
