// node-postgres, which sends every parameter as text without a type.
const assert = require("node:assert/strict");
const { Client } = require("pg");
const Cursor = require("pg-cursor");

async function main() {
  const client = new Client();
  await client.connect();

  const query = "SELECT amount, items, extras FROM shop.orders WHERE id = ANY($1) AND customer = ANY($2)";
  const { rows } = await client.query(query, [[1, 2], ["O'Brien", 'a "b"']]);
  assert.deepEqual(rows, [{ amount: "1.25", items: [1, 2], extras: { gift: "no" } }]);

  const awkward = "a\\'; DROP TABLE many; --";
  assert.deepEqual((await client.query(`SELECT ${client.escapeLiteral(awkward)} AS s`)).rows, [{ s: awkward }]);

  const cursor = client.query(new Cursor("SELECT id FROM shop.orders WHERE placed > $1", [new Date(0)]));
  assert.deepEqual([(await cursor.read(200)).length, (await cursor.read(200)).length], [200, 50]);
  await cursor.close();

  await assert.rejects(client.query("SELECT * FROM missing"), { code: "42P01" });
  await client.end();
}

main();
