-- The 20-variable cohort of cohorts.py, written for this data alone: concept sets as id ranges, people and periods
-- taken as unique, no attrition and no checks.
WITH first_entry AS (
    SELECT
        person_id,
        min(drug_exposure_start_date) AS entry,
        arg_min(drug_concept_id, drug_exposure_start_date) AS drug,
        arg_min(drug_exposure_end_date, drug_exposure_start_date) AS entry_end
    FROM drug_exposure
    WHERE drug_concept_id BETWEEN 2000000100 AND 2000000203
    GROUP BY person_id
),
c AS MATERIALIZED (
    SELECT f.*, year(entry) - year_of_birth AS age, gender_concept_id, care_site_id, observation_period_end_date - entry AS observed
    FROM first_entry f JOIN person USING (person_id) JOIN observation_period USING (person_id)
    WHERE entry - observation_period_start_date >= 365 AND entry <= observation_period_end_date AND year(entry) - year_of_birth >= 30
),
conditions AS (
    SELECT
        person_id,
        bool_or(id // 100 = 20000003 AND day <= 0) AS diabetes,
        bool_or(id // 100 = 20000004 AND day <= 0) AS kidney,
        bool_or(id = 2000001001 AND day <= 0) AS c1,
        bool_or(id = 2000001002 AND day <= 0) AS c2,
        bool_or(id = 2000001003 AND day <= 0) AS c3,
        bool_or(id = 2000001004 AND day <= 0) AS c4,
        min(CASE WHEN id // 100 = 20000005 THEN day END) AS stroke
    FROM (SELECT person_id, condition_concept_id AS id, condition_start_date - entry AS day FROM condition_occurrence JOIN c USING (person_id))
    WHERE id <= 2000001004
    GROUP BY person_id
),
drugs AS (
    SELECT person_id, bool_or(drug_concept_id = 2000001005) AS c5, bool_or(drug_concept_id = 2000001006) AS c6
    FROM drug_exposure JOIN c USING (person_id)
    WHERE drug_concept_id BETWEEN 2000001005 AND 2000001006 AND drug_exposure_start_date - entry BETWEEN -365 AND 0
    GROUP BY person_id
),
visits AS (
    SELECT person_id, count(DISTINCT visit_start_date) AS visits
    FROM visit_occurrence JOIN c USING (person_id)
    WHERE visit_start_date - entry BETWEEN -365 AND 0
    GROUP BY person_id
),
pressures AS (
    SELECT
        person_id,
        arg_max(value, day) FILTER (day BETWEEN -90 AND 0) AS latest,
        max(value) FILTER (day BETWEEN -90 AND 0) AS highest,
        avg(value) FILTER (day BETWEEN 30 AND 180) AS later
    FROM (
        SELECT person_id, value_as_number AS value, measurement_date - entry AS day
        FROM measurement JOIN c USING (person_id)
        WHERE measurement_concept_id = 2000000600 AND unit_concept_id = 8876
    )
    GROUP BY person_id
)
SELECT
    person_id, entry, CASE WHEN drug < 2000000200 THEN 'old' ELSE 'new' END AS arm, age,
    CASE gender_concept_id WHEN 8532 THEN 'female' WHEN 8507 THEN 'male' END AS sex, year(entry) AS year, care_site_id,
    entry_end - entry AS duration,
    coalesce(diabetes, false)::INT AS diabetes, coalesce(kidney, false)::INT AS kidney, coalesce(c1, false)::INT AS c1,
    coalesce(c2, false)::INT AS c2, coalesce(c3, false)::INT AS c3, coalesce(c4, false)::INT AS c4,
    coalesce(c5, false)::INT AS c5, coalesce(c6, false)::INT AS c6, coalesce(visits, 0) AS visits, latest, highest, later,
    least(stroke, observed) AS stroke_days, coalesce(stroke <= observed, false)::INT AS stroke_event,
    observed AS death_days, (death_date IS NOT NULL)::INT AS death_event
FROM c
LEFT JOIN conditions USING (person_id)
LEFT JOIN drugs USING (person_id)
LEFT JOIN visits USING (person_id)
LEFT JOIN pressures USING (person_id)
LEFT JOIN death USING (person_id)
WHERE stroke IS NULL OR stroke > 0
