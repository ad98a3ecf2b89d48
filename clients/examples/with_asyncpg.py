"""asyncpg, which sends everything in binary and resets each connection of its pool."""

import asyncio
from datetime import date
from decimal import Decimal

import asyncpg


async def main() -> None:
    async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
        assert await pool.fetchval("SELECT array(1,2)") == [1, 2]
        total = "SELECT sum(amount) FROM shop.orders WHERE day = $1 AND id = ANY($2)"
        assert await pool.fetchval(total, date(2024, 5, 1), [1, 6]) == Decimal("5.50")

        async with pool.acquire() as connection:
            await connection.execute(
                "SET TimeZone = 'Asia/Tokyo'; CREATE TABLE from_asyncpg (n INT, s STRING)"
            )
            await connection.executemany(
                "INSERT INTO from_asyncpg VALUES ($1, $2)", [(1, "a"), (2, None)]
            )
            await connection.copy_records_to_table("from_asyncpg", records=[(3, "c")])
            async with connection.transaction():
                cursor = connection.cursor("SELECT n FROM from_asyncpg ORDER BY n", prefetch=2)
                assert [row["n"] async for row in cursor] == [1, 2, 3]
        assert await pool.fetchval("SHOW TimeZone") == "UTC"


asyncio.run(main())
