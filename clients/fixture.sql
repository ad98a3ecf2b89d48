-- What the examples read: 250 orders over 5 days.
CREATE DATABASE shop COMMENT 'A small shop';

CREATE TABLE shop.orders (
  id BIGINT COMMENT 'The order number',
  customer VARCHAR(20),
  amount DECIMAL(10,2),
  placed TIMESTAMP,
  items ARRAY<INT>,
  extras MAP<STRING,STRING>
) COMMENT 'All orders' PARTITIONED BY (day DATE) STORED AS PARQUET;

INSERT INTO shop.orders
SELECT n + 1, array('Ann', 'O\047Brien', 'Åse')[n % 3], n + 0.25, concat(day, ' 12:00:00'), array(n, n + 1),
  map('gift', 'no'), day
FROM (
  SELECT n, date_add('2024-05-01', n % 5) AS day
  FROM (SELECT posexplode(split(space(249), ' ')) AS (n, blank)) numbers
) days;

CREATE VIEW shop.daily AS SELECT day, sum(amount) AS total FROM shop.orders GROUP BY day;

-- Joined with itself it takes hours, which gives the examples something to cancel.
CREATE TABLE many AS SELECT posexplode(split(space(99999), ' ')) AS (n, blank);

CREATE VIEW endless AS SELECT count(*) AS pairs FROM many a, many b, many c WHERE a.n + b.n > c.n;
