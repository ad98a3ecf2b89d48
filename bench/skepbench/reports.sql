-- CUBE
SELECT count(*), sum(n), sum(q) FROM (
  SELECT count(*) n, sum(l_quantity) q FROM lineitem GROUP BY CUBE (l_returnflag, l_linestatus, l_shipmode)) t;

-- ROLLUP of many groups
SELECT count(*), sum(q) FROM (
  SELECT sum(l_quantity) q FROM lineitem GROUP BY ROLLUP (l_shipmode, l_linenumber, l_suppkey)) t;

-- Several count(DISTINCT)
SELECT count(DISTINCT l_partkey), count(DISTINCT l_suppkey), count(DISTINCT l_orderkey) FROM lineitem;

-- count(DISTINCT) beside a sum, by day
SELECT sum(n), sum(users), sum(q) FROM (
  SELECT count(*) n, count(DISTINCT l_partkey) users, sum(l_quantity) q FROM lineitem GROUP BY l_shipdate) t;

-- count(DISTINCT) of text, by group
SELECT o_orderstatus, count(DISTINCT o_comment), count(DISTINCT o_clerk) FROM orders GROUP BY o_orderstatus ORDER BY 1;

-- Running sum
SELECT max(s) FROM (SELECT sum(o_totalprice) OVER (ORDER BY o_orderdate, o_orderkey) s FROM orders) t;

-- Running sum per key
SELECT max(s) FROM (
  SELECT sum(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderdate, o_orderkey) s FROM orders) t;

-- Running sum per few keys
SELECT max(s) FROM (
  SELECT sum(o_totalprice) OVER (PARTITION BY o_orderpriority ORDER BY o_orderdate, o_orderkey) s FROM orders) t;

-- Moving sum
SELECT max(s) FROM (
  SELECT sum(o_totalprice) OVER (ORDER BY o_orderdate, o_orderkey ROWS BETWEEN 99 PRECEDING AND CURRENT ROW) s FROM orders) t;

-- Rank of all rows
SELECT sum(r) FROM (SELECT rank() OVER (ORDER BY o_totalprice) r FROM orders) t;

-- Lag over all rows
SELECT max(o_totalprice - p) FROM (SELECT o_totalprice, lag(o_totalprice) OVER (ORDER BY o_orderdate, o_orderkey) p FROM orders) t;

-- ntile
SELECT sum(n) FROM (SELECT ntile(4) OVER (PARTITION BY o_clerk ORDER BY o_totalprice) n FROM orders) t;

-- Share of the total
SELECT count(*) FROM (SELECT o_totalprice, sum(o_totalprice) OVER () s FROM orders) t WHERE o_totalprice * 5000000 > s;

-- min and max
SELECT min(l_shipdate), max(l_shipdate), max(l_orderkey), count(*) FROM lineitem;

-- Top 10
SELECT l_orderkey, l_linenumber, l_comment FROM lineitem ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 10;

-- One row by key
SELECT l_linenumber, l_comment FROM lineitem WHERE l_orderkey = 12000001 ORDER BY 1;

-- Pivot with CASE
SELECT l_returnflag, sum(CASE WHEN l_shipmode = 'AIR' THEN l_quantity ELSE 0 END),
  sum(CASE WHEN l_shipmode IN ('RAIL', 'TRUCK') THEN l_extendedprice END), count(CASE WHEN l_discount > 0.05 THEN 1 END)
FROM lineitem GROUP BY l_returnflag ORDER BY 1;

-- By month
SELECT year(l_shipdate) y, month(l_shipdate) m, count(*) FROM lineitem GROUP BY year(l_shipdate), month(l_shipdate) ORDER BY 1, 2;

-- Deviation and correlation
SELECT l_shipmode, stddev_pop(l_extendedprice), corr(l_quantity, l_extendedprice) FROM lineitem GROUP BY l_shipmode ORDER BY 1;

-- SELECT DISTINCT
SELECT count(*) FROM (SELECT DISTINCT l_partkey, l_suppkey FROM lineitem) t;

-- UNION
SELECT count(*) FROM (SELECT o_custkey k FROM orders UNION SELECT l_partkey FROM lineitem) t;

-- EXCEPT
SELECT count(*) FROM (SELECT o_orderkey FROM orders EXCEPT SELECT l_orderkey FROM lineitem WHERE l_quantity > 40) t;

-- FULL JOIN
SELECT count(*), count(c_custkey), count(o_orderkey) FROM customer FULL JOIN orders ON c_custkey = o_custkey + 1;

-- Join on text
SELECT count(*) FROM orders JOIN (SELECT DISTINCT o_comment c FROM orders WHERE o_orderpriority = '1-URGENT') u ON o_comment = c;

-- Join on a range
SELECT count(*) FROM orders JOIN nation ON o_totalprice >= n_nationkey * 20000 AND o_totalprice < n_nationkey * 20000 + 20000;

-- NOT IN
SELECT count(*) FROM orders WHERE o_custkey NOT IN (SELECT c_custkey FROM customer WHERE c_acctbal > 5000);

-- Text functions
SELECT max(concat(upper(substr(l_comment, 3, 10)), '-', lower(l_shipmode))), sum(length(trim(l_comment))) FROM lineitem;

-- Casts to and from text
SELECT sum(cast(cast(o_orderkey AS string) AS bigint)), max(cast(o_orderdate AS string)), max(cast(o_totalprice AS string)) FROM orders;

-- Division and rounding
SELECT sum(round(l_extendedprice / l_quantity)), sum(floor(l_partkey / 7)) FROM lineitem;

-- md5
SELECT max(md5(o_comment)) FROM orders;
