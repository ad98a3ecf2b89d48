"""Generates the funnel table and its variants. The same arguments give the same bytes."""

from dataclasses import dataclass
from pathlib import Path

from .harness import Bench
from .peers import ask_duckdb, standard_literal
from .tables import DUCKDB_TEXT, TextTable

ROWS = 10_435_486
FILES = 8
KEYS = ("bussiness_id", "cookie_id", "session_id", "funnel_id", "step_id")


def pick(salt: int, *choices: str) -> str:
    options = ", ".join("NULL" if choice == "" else f"'{choice}'" for choice in choices)
    return f"[{options}][1 + (hash(i, {salt}) % {len(choices)})::int]"


def number(salt: int, below: int) -> str:
    return f"(hash(i, {salt}) % {below})"


# Each column's Hive type, and its value for row `i` of key `k` at the distinct moment `t`.
FUNNEL = {
    "bussiness_id": ("int", "1 + hash(k // 4, 1) % 500"),
    "cookie_id": ("string", "md5((k // 12)::text)"),
    "session_id": ("string", "md5('s' || k // 4)"),
    "funnel_id": ("int", "1 + hash(k // 4, 2) % 40"),
    "funnel_name": ("string", "'funnel_' || (1 + hash(k // 4, 2) % 40)"),
    "step_id": ("int", "1 + k % 4"),
    "step_name": ("string", "['landing', 'product', '购物车', 'checkout'][1 + (k % 4)::int]"),
    "log_type": ("int", number(3, 3)),
    "url_pattern": ("string", pick(4, "/item/*", "/cart/*", "/search/*", "/pay/*")),
    "url": (
        "string",
        f"'http://shop.example.com/catalog/item/' || {number(5, 10**7)} || '?utm_content=' || i",
    ),
    "refer": (
        "string",
        f"CASE WHEN {number(6, 5)} > 0 THEN 'http://www.example.org/s?q='"
        f" || {number(7, 10**6)} END",
    ),
    "log_time": ("bigint", "1320181200000 + t"),
    "is_new_visitor": ("int", number(8, 2)),
    "is_mobile_traffic": ("int", number(9, 2)),
    "is_bounce": ("int", f"nullif({number(10, 3)}, 2)"),
    "campaign_name": ("string", f"'campaign_' || nullif({number(11, 50)}, 0)"),
    "group_name": ("string", f"'group_' || {number(12, 200)}"),
    "slot_name": ("string", f"'slot_' || {number(13, 30)}"),
    "source_type": ("string", pick(14, "search", "direct", "referral", "email", "")),
    "next_page": ("string", f"'/item/' || {number(15, 10**7)}"),
    "continent": ("string", pick(16, "Asia", "Europe", "Americas", "Africa")),
    "sub_continent_region": ("string", pick(17, "Eastern Asia", "Northern Europe", "Caribbean")),
    "country": ("string", pick(18, "中国", "Norge", "Brasil", "Deutschland", "日本")),
    "region": ("string", pick(19, "浙江", "Østlandet", "São Paulo", "Bayern", "")),
    "city": ("string", pick(20, "杭州", "Oslo", "Campinas", "München", "Osaka")),
    "language": ("string", pick(21, "zh-cn", "nb-no", "pt-br", "de-de", "en-us")),
    "browser": ("string", pick(22, "Firefox 7.0", "Chrome 15", "MSIE 8.0", "Safari 5.1")),
    "os": ("string", pick(23, "Windows XP", "Windows 7", "Mac OS X", "Linux")),
    "screen_color": ("string", pick(24, "32-bit", "24-bit", "16-bit")),
    "screen_resolution": ("string", pick(25, "1024x768", "1366x768", "1920x1080")),
    "flash_version": ("string", pick(26, "10.3 r183", "11.0 r1", "")),
    "java": ("string", pick(27, "yes", "no")),
    "host": ("string", pick(28, "shop.example.com", "m.example.com")),
}

NARROW = {
    "device": ("string", "'device-' || hash(k // 8) % 100000000"),
    "sensor": ("int", "k % 8"),
    "taken": ("bigint", "1700000000000 + t"),
    "reading": ("string", f"{number(1, 10**6)} || ' mV'"),
}


@dataclass(frozen=True)
class Variant:
    name: str
    key: str
    """The key of row `i` among `n` rows."""
    columns: dict[str, tuple[str, str]]
    keys: tuple[str, ...] = KEYS
    order: str = "log_time"

    def table(self, bench: Bench) -> TextTable:
        rows = max(FILES, round(ROWS * bench.scale))
        directory = bench.once(self.name.replace(" ", "-"), lambda to: self.generate(to, rows))
        return TextTable(directory, [(name, kind) for name, (kind, _) in self.columns.items()])

    def generate(self, directory: Path, rows: int) -> None:
        values = ", ".join(f"{value} AS {name}" for name, (_, value) in self.columns.items())
        for file in range(FILES):
            # A prime step visits every moment once. With no ties, all engines must agree.
            source = (
                f"SELECT i, {self.key} AS k, i * 2147483647 % n AS t FROM (SELECT {rows} AS n),"
                f" range({rows * file // FILES}, {rows * (file + 1) // FILES}) r(i)"
            )
            path = standard_literal(directory / f"{file:06}_0")
            ask_duckdb(f"COPY (SELECT {values} FROM ({source})) TO {path} ({DUCKDB_TEXT})")


# Drawing from 0.405 keys a row leaves 2.7 rows for each key that is drawn.
SHUFFLED = "(hash(i) % ceil(n * 0.405)::ubigint)::bigint"
TIME_AS_TEXT = ("string", "strftime(make_timestamp_ms(1320181200000 + t), '%Y-%m-%d %H:%M:%S.%g')")

STANDARD = Variant("funnel", SHUFFLED, FUNNEL)
VARIANTS = [
    STANDARD,
    Variant("all keys distinct", "i * 1000000007 % n", FUNNEL),
    Variant("100 rows a key", "(hash(i) % ceil(n / 100)::ubigint)::bigint", FUNNEL),
    Variant("one hot key", f"CASE WHEN {number(99, 2)} = 0 THEN 0 ELSE {SHUFFLED} END", FUNNEL),
    Variant("string sort key", SHUFFLED, FUNNEL | {"log_time": TIME_AS_TEXT}),
    Variant("4 columns", SHUFFLED, NARROW, keys=("device", "sensor"), order="taken"),
]
