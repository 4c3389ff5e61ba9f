-- Entries and people by the number of rules that they passed. A person gets as far as their best entry.
SELECT passed, COUNT(*) AS entries, SUM(stands_for) AS found, 0 AS people
FROM {{ screened }} s
GROUP BY passed
UNION ALL
SELECT passed, 0, 0, COUNT(*)
FROM (SELECT MAX(passed) AS passed FROM {{ screened }} s GROUP BY person_id) p
GROUP BY passed
