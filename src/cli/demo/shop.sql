CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price_cents INTEGER NOT NULL);

WITH RECURSIVE numbers (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM numbers WHERE id < 10000)
INSERT INTO product
SELECT
    id,
    ('["Oak", "Steel", "Glass", "Linen", "Copper"]' ->> (id % 5))
        || ' ' || ('["desk", "lamp", "shelf", "chair", "tray", "vase", "clock"]' ->> (id % 7)),
    999 + id * 37 % 90 * 100
FROM numbers;
