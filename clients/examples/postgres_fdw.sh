#!/usr/bin/env bash
# postgres_fdw: a scratch PostgreSQL reads skep's tables as foreign tables.
set -euo pipefail
bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
cluster=$(mktemp -d)
as_owner=()
# PostgreSQL refuses to run as root.
[[ $EUID != 0 ]] || { chown nobody "$cluster"; as_owner=(runuser -u nobody --); }
cd "$cluster"
trap '"${as_owner[@]}" "$bin/pg_ctl" -s -D data -m immediate stop; rm -rf "$cluster"' EXIT
"${as_owner[@]}" "$bin/initdb" -D data -U postgres -A trust -E UTF8 --no-sync >/dev/null
"${as_owner[@]}" "$bin/pg_ctl" -s -D data -l log -o "-k $cluster -h ''" start

found=$(psql --no-psqlrc -qAt -h "$cluster" -U postgres -d postgres --set ON_ERROR_STOP=1 <<'SQL'
\getenv host PGHOST
\getenv port PGPORT
\getenv user PGUSER
\getenv password PGPASSWORD
CREATE EXTENSION postgres_fdw;
CREATE SERVER skep FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host :'host', port :'port', dbname 'default');
CREATE USER MAPPING FOR postgres SERVER skep OPTIONS (user :'user', password :'password');
IMPORT FOREIGN SCHEMA shop FROM SERVER skep INTO public;
SELECT count(*) FROM orders;
SELECT count(*) FROM (SELECT * FROM orders OFFSET 0) fetched;
SELECT amount, items FROM orders WHERE customer = 'O''Brien' AND day = '2024-05-02' ORDER BY id LIMIT 1;
SELECT max(total) FROM daily;
SQL
)
diff <(echo "$found") <(printf '%s\n' 250 250 '1.25|{1,2}' 6337.50)
