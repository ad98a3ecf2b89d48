#!/usr/bin/env bash
# psql: its backslash commands, \copy both ways, and HiveQL with variables.
set -euo pipefail

# expect INPUT PATTERN...: psql's output for the input must match every pattern.
expect() {
  local output pattern
  output=$(psql --no-psqlrc --no-align --set ON_ERROR_STOP=1 <<<"$1")
  for pattern in "${@:2}"; do
    grep -qE -- "$pattern" <<<"$output" || { printf '%s\nlacks %s in:\n%s\n' "$1" "$pattern" "$output"; exit 1; }
  done
}

expect '\l' '^default\|'
expect '\dn' '^shop\|'
expect '\dt shop.*' '^shop\|orders\|'
expect '\dt+ shop.*' 'All orders'
expect '\d' '^default\|many\|table'
expect '\d shop.orders' '^amount\|numeric\(10,2\)' '^items\|integer\[\]' '^day\|date'
expect '\d+ shop.orders' 'The order number' 'partition_keys=day'
expect '\dv shop.*' '^shop\|daily\|view'
expect '\d+ shop.daily' 'GROUP BY day'
expect '\df regexp_extract' '\|regexp_extract\|'
expect '\dd' '^Schema\|Name\|Object\|Description'
expect '\du' '^skep\|Superuser'
expect '\dp shop.*' '^shop\|orders\|'

expect 'SET hivevar:who=Ann; SELECT count(*) FROM `shop`.orders WHERE customer = "${who}";' '^84$'
expect 'CREATE TABLE from_psql (n INT, s STRING);
\copy from_psql FROM STDIN CSV
1,"a,b"
\.
\copy from_psql TO STDOUT' $'^1\ta,b$'
