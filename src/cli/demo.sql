-- An hour of web logs: 2,000 visitors walk a checkout funnel, and reload some of its pages.
CREATE TABLE IF NOT EXISTS r_wa_funnel (
  bussiness_id INT, cookie_id STRING, session_id STRING, funnel_id INT, funnel_name STRING,
  step_id INT, step_name STRING, log_type INT, url_pattern STRING, url STRING, refer STRING,
  log_time BIGINT COMMENT 'Milliseconds since 1970', is_new_visitor INT, is_mobile_traffic INT,
  is_bounce INT, campaign_name STRING, group_name STRING, slot_name STRING, source_type STRING,
  next_page STRING, continent STRING, sub_continent_region STRING, country STRING, region STRING,
  city STRING, language STRING, browser STRING, os STRING, screen_color STRING,
  screen_resolution STRING, flash_version STRING, java STRING, host STRING
) COMMENT 'Every page view of a funnel' PARTITIONED BY (pt STRING COMMENT 'The hour');

CREATE TABLE IF NOT EXISTS t_wa_funnel_distinct LIKE r_wa_funnel
TBLPROPERTIES ('comment' = 'The first view of each funnel step');

INSERT OVERWRITE TABLE r_wa_funnel PARTITION (pt = '${SRCTIME}')
SELECT
  1 + visitor % 3, concat('cookie-', visitor), concat('session-', visitor), 1, 'checkout',
  step + 1, page, 1, concat('/', page, '*'), concat('https://shop.example/', page, '?view=', reload),
  if(step = 0, 'https://search.example/', NULL),
  1320181200000 + visitor * 1500 + step * 60000 + (2 - reload) * 5000,
  visitor % 2, if(visitor % 5 = 0, 1, 0), if(depth = 0, 1, 0),
  concat('autumn-', visitor % 4), 'shoes', 'top', if(visitor % 3 = 0, 'search', 'direct'), NULL,
  array('Asia', 'Europe', 'Americas')[place], array('East', 'North', 'South')[place],
  array('China', 'Norway', 'Brazil')[place], array('浙江', 'Troms', 'São Paulo')[place],
  array('杭州', 'Tromsø', 'São Paulo')[place], array('zh-cn', 'nb-no', 'pt-br')[place],
  array('Chrome', 'Firefox', 'Safari', 'IE')[visitor % 4], array('Windows', 'Mac')[visitor % 2],
  '24-bit', '1280x800', '10.3', 'yes', 'shop.example'
FROM (
  SELECT visitor, pmod(visitor * visitor + visitor DIV 7, 4) AS depth, cast(visitor DIV 11 % 3 AS INT) AS place
  FROM (SELECT posexplode(split(space(1999), ' ')) AS (visitor, blank)) numbers
) visitors
LATERAL VIEW posexplode(array('product', 'cart', 'address', 'pay')) steps AS step, page
LATERAL VIEW explode(array(0, 1, 2)) reloads AS reload
WHERE step <= depth AND reload <= (visitor + step) % 3;

-- The job: keep the first row of each funnel step.
INSERT OVERWRITE TABLE t_wa_funnel_distinct PARTITION (pt = '${SRCTIME}')
SELECT
  bussiness_id, cookie_id, session_id, funnel_id, group_first(funnel_name), step_id,
  group_first(step_name), group_first(log_type), group_first(url_pattern), group_first(url),
  group_first(refer), group_first(log_time), group_first(is_new_visitor),
  group_first(is_mobile_traffic), group_first(is_bounce), group_first(campaign_name),
  group_first(group_name), group_first(slot_name), group_first(source_type),
  group_first(next_page), group_first(continent), group_first(sub_continent_region),
  group_first(country), group_first(region), group_first(city), group_first(language),
  group_first(browser), group_first(os), group_first(screen_color),
  group_first(screen_resolution), group_first(flash_version), group_first(java), group_first(host)
FROM (
  SELECT * FROM r_wa_funnel WHERE pt = '${SRCTIME}'
  DISTRIBUTE BY bussiness_id, cookie_id, session_id, funnel_id, step_id SORT BY log_time ASC
) t1
GROUP BY bussiness_id, cookie_id, session_id, funnel_id, step_id;

SET hive.cli.print.header=true;

SELECT step_id, step_name, count(*) AS visitors
FROM t_wa_funnel_distinct
GROUP BY step_id, step_name
ORDER BY step_id;
