CREATE DATABASE s LOCATION '${root}/s.db';
USE s;

-- Appends, overwrites, and partition values that need escaping.
CREATE TABLE t (n int, s string) PARTITIONED BY (p string);
INSERT INTO t PARTITION (p = 'a') VALUES (1, 'one');
INSERT INTO t PARTITION (p = 'a') VALUES (2, 'two');
INSERT INTO t PARTITION (p) VALUES (3, 'three', 'b/c: 100% é+'), (4, 'four', NULL), (5, 'five', 'd');
INSERT OVERWRITE TABLE t PARTITION (p = 'd') SELECT n + 1, 'six' FROM t WHERE p = 'd';
SELECT * FROM t ORDER BY n;
SHOW PARTITIONS t;
SELECT n FROM t WHERE p = 'b/c: 100% é+' OR p > 'c';

-- Rewrites.
UPDATE t SET s = 'uno' WHERE n = 1;
DELETE FROM t WHERE n = 4;
MERGE INTO t USING (SELECT 2 AS n UNION ALL SELECT 9) u ON t.n = u.n
  WHEN MATCHED THEN UPDATE SET s = 'dos' WHEN NOT MATCHED THEN INSERT VALUES (9, 'nine', 'a');
ALTER TABLE t PARTITION (p = 'a') CONCATENATE;
SELECT count(DISTINCT INPUT__FILE__NAME), count(*) FROM t WHERE p = 'a';
ANALYZE TABLE t COMPUTE STATISTICS;
SHOW TBLPROPERTIES t ('numRows');

-- A transaction reads its own files, moves them, and leaves nothing if it is rolled back.
BEGIN;
INSERT INTO t PARTITION (p = 'e') VALUES (10, 'ten');
ALTER TABLE t PARTITION (p = 'e') RENAME TO PARTITION (p = 'f');
ALTER TABLE t RENAME TO u;
SELECT * FROM u ORDER BY n;
COMMIT;
BEGIN;
TRUNCATE TABLE u;
ROLLBACK;
CREATE TABLE t LIKE u;
ALTER TABLE t EXCHANGE PARTITION (p = 'f') WITH TABLE u;
ALTER TABLE u DROP PARTITION (p = 'd');
SELECT 't', * FROM t UNION ALL SELECT 'u', * FROM u ORDER BY n;

-- Files from this machine, from the store, and to both.
LOAD DATA LOCAL INPATH 'rows.txt' INTO TABLE t PARTITION (p = 'g');
dfs -mkdir ${root}/in;
dfs -put rows.txt ${root}/in;
dfs -cp ${root}/in/rows.txt ${root}/in/copy.txt;
dfs -mv ${root}/in/copy.txt ${root}/in/more.txt;
dfs -touchz ${root}/in/empty;
dfs -du ${root}/in/*.txt;
dfs -get ${root}/in/more.txt back.txt;
LOAD DATA INPATH '${root}/i?/*.txt' INTO TABLE t PARTITION (p = 'g');
LOAD DATA LOCAL INPATH 'back.txt' OVERWRITE INTO TABLE t PARTITION (p = 'f');
dfs -dus ${root}/in;
dfs -rm -r ${root}/in;
SELECT p, count(*), sum(n) FROM t GROUP BY p ORDER BY p;
INSERT OVERWRITE DIRECTORY '${root}/out' SELECT 'first';
INSERT OVERWRITE DIRECTORY '${root}/out' SELECT 'second';
dfs -cat ${root}/out/0*;

-- Another table over the same files.
CREATE EXTERNAL TABLE e (n int, s string) PARTITIONED BY (p string) LOCATION '${root}/s.db/t';
MSCK REPAIR TABLE e;
ALTER TABLE e ADD PARTITION (p = 'out') LOCATION '${root}/out';
SELECT p, count(*) FROM e GROUP BY p ORDER BY p;
ALTER TABLE e DROP PARTITION (p = 'f');
dfs -rm -skipTrash ${root}/s.db/t/p=f/*;
ALTER TABLE t DROP PARTITION (p = 'f');
MSCK REPAIR TABLE e SYNC PARTITIONS;
SHOW PARTITIONS e;
DROP TABLE e;
TRUNCATE TABLE t;
SELECT count(*) FROM t;
DROP TABLE u;
CREATE TABLE u (n int);
SELECT count(*) FROM u;

-- Formats, in files of several ranges.
SET skep.split.bytes = 300000;
CREATE TABLE wide AS SELECT n, md5(n) AS a, sha1(n) AS b FROM (${numbers}) t;
CREATE TABLE in_orc STORED AS ORC AS SELECT * FROM wide;
CREATE TABLE in_parquet STORED AS PARQUET AS SELECT * FROM wide;
CREATE TABLE in_avro STORED AS AVRO AS SELECT * FROM wide;
CREATE TABLE in_sequence STORED AS SEQUENCEFILE AS SELECT * FROM wide;
SET hive.exec.compress.output = true;
CREATE TABLE in_gzip AS SELECT * FROM wide;
SET hive.exec.compress.output = false;
SELECT count(*), sum(hash(a, b)) FROM wide;
SELECT count(*), sum(hash(a, b)) FROM in_orc WHERE n > 5;
SELECT count(*), sum(hash(a, b)) FROM in_parquet WHERE n > 5;
SELECT count(*), sum(hash(a, b)) FROM in_avro;
SELECT count(*), sum(hash(a, b)) FROM in_sequence;
SELECT count(*), sum(hash(a, b)) FROM in_gzip;
SELECT sum(hash(a, b)) FROM (SELECT *, row_number() OVER (PARTITION BY n % 7000 ORDER BY n DESC) AS r FROM wide) t WHERE r = 1;

-- Buckets, and a schema that lies on the store.
CREATE TABLE b (n int, s string) CLUSTERED BY (n) INTO 4 BUCKETS TBLPROPERTIES ('bucketing_version' = '1');
INSERT INTO b SELECT n, a FROM wide WHERE n < 10;
LOAD DATA LOCAL INPATH 'rows.txt' INTO TABLE b;
SELECT sum(n) FROM b TABLESAMPLE (BUCKET 1 OUT OF 4);
SELECT count(*) FROM b WHERE n = 7;
dfs -put r.avsc ${root}/r.avsc;
CREATE TABLE r STORED AS AVRO TBLPROPERTIES ('avro.schema.url' = '${root}/r.avsc');
INSERT INTO r VALUES (1);
SELECT n FROM r;

-- Definitions.
CREATE TABLE d (n int COMMENT 'number', m map<string, array<struct<a: decimal(5, 2)>>>) PARTITIONED BY (day date, hour int)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' TBLPROPERTIES ('a' = '1', 'b' = '2');
INSERT INTO d PARTITION (day, hour) SELECT 1, NULL, '2024-05-01', 7;
ALTER TABLE d ADD COLUMNS (s varchar(9) COMMENT 'added') CASCADE;
ALTER TABLE d CHANGE n big bigint;
ALTER TABLE d SET FILEFORMAT ORC;
ALTER TABLE d UNSET TBLPROPERTIES ('a');
COMMENT ON TABLE d IS 'described';
INSERT INTO d PARTITION (day = '2024-05-02', hour = 8) SELECT 2, NULL, 'two';
INSERT INTO d PARTITION (day = '2024-05-01', hour = 7) SELECT 3, NULL, 'three';
ALTER TABLE d ADD PARTITION (day = '2024-05-03', hour = 9);
ALTER TABLE d PARTITION (day = '2024-05-03', hour = 9) SET FILEFORMAT TEXTFILE;
ALTER TABLE d PARTITION (day = '2024-05-03', hour = 9) SET LOCATION '${root}/out';
CREATE VIEW v (key, text) AS SELECT big, s FROM d WHERE day >= '2024-05-01' AND hour IN (7, 8);
ALTER VIEW v RENAME TO w;
CREATE TEMPORARY TABLE scratch AS SELECT * FROM w;
ALTER VIEW w AS SELECT count(*) AS c FROM d;
ALTER TABLE d SET TBLPROPERTIES ('EXTERNAL' = 'TRUE');
ALTER TABLE d RENAME TO outer_d;
ALTER TABLE outer_d RENAME TO d;
ALTER DATABASE s SET DBPROPERTIES ('k' = 'v');
SELECT * FROM scratch, w ORDER BY key;
DESCRIBE d;
SHOW TBLPROPERTIES d;
SHOW TABLES;

USE default;
DROP DATABASE s CASCADE;
