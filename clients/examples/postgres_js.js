// postgres.js, which reads the array types from pg_type and pipelines its queries.
const assert = require("node:assert/strict");
const { default: postgres } = require("postgres");

async function main() {
  const sql = postgres();

  const [order] = await sql`SELECT customer, items FROM shop.orders WHERE id = ANY(${[3]})`;
  assert.deepEqual(order, { customer: "Åse", items: [2, 3] });

  await sql`CREATE TABLE from_postgres_js (n INT, s STRING)`;
  await sql.begin((sql) => sql`INSERT INTO from_postgres_js ${sql([{ n: 1, s: "a" }, { n: 2, s: null }])}`);
  const seen = [];
  await sql`SELECT * FROM from_postgres_js ORDER BY n`.cursor(1, (rows) => seen.push(...rows));
  assert.deepEqual(seen, [{ n: 1, s: "a" }, { n: 2, s: null }]);

  await sql.end();
}

main();
