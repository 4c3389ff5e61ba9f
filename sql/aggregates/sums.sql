-- Every question ends here. A step `terms` gives rows (ll, u, h, z0, z1, ...), and the answer is made of
-- SUM(ll), SUM(u * z) and the weighted cross-products SUM(h * z * z).
{{ steps }}
SELECT
    {{ "site" if by_site else "0 AS site" }}
    {% for name, sum in sums.items() %}
    , {{ sum }} AS {{ name }}
    {% endfor %}
FROM terms
{{ "GROUP BY site" if by_site }}
