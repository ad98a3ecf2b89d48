"""Builds a time-series chart and a filtered table over the demo, and checks them in a browser."""

import json
import logging
import os
import secrets
import shutil
import sys
import threading
from typing import Any

import flask_migrate
import psycopg2
from playwright.sync_api import Page, Response, expect, sync_playwright
from superset.app import create_app
from superset.extensions import appbuilder
from werkzeug.serving import make_server

Json = dict[str, Any]
TABLE = "t_wa_funnel_distinct"
VISITORS = {"expressionType": "SQL", "sqlExpression": "COUNT(*)", "label": "Visitors"}
TIME_SERIES = {
    "viz_type": "echarts_timeseries_line",
    "x_axis": "seen",
    "time_grain_sqla": "PT5M",
    "metrics": [VISITORS],
    "groupby": ["step_name"],
    "show_legend": True,
    "x_axis_time_format": "%H:%M",
    "row_limit": 10000,
}
FILTERED_TABLE = {
    "viz_type": "table",
    "query_mode": "aggregate",
    "groupby": ["city", "browser"],
    "metrics": [VISITORS],
    "adhoc_filters": [
        {
            "expressionType": "SIMPLE",
            "clause": "WHERE",
            "subject": "step_name",
            "operator": "IN",
            "comparator": ["pay"],
        }
    ],
    "row_limit": 100,
}


def start_superset(password: str) -> str:
    app = create_app()
    logging.disable(logging.WARNING)
    with app.app_context():
        flask_migrate.upgrade()
        appbuilder.add_permissions(update_perms=True)
        appbuilder.sm.sync_role_definitions()
        admin = appbuilder.sm.find_role("Admin")
        appbuilder.sm.add_user("admin", "Demo", "Admin", "admin@example.invalid", admin, password)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.port}"


def api(page: Page, method: str, path: str, body: Json | None = None) -> Json:
    response = page.request.fetch(f"/api/v1/{path}", method=method, data=body)
    assert response.ok, f"{path}: {response.text()}"
    reply: Json = response.json()
    return reply


def build_dashboard(page: Page) -> int:
    uri = "postgresql://{PGUSER}:{PGPASSWORD}@{PGHOST}:{PGPORT}/{PGDATABASE}".format_map(os.environ)
    database = api(page, "POST", "database/", {"database_name": "skep", "sqlalchemy_uri": uri})[
        "id"
    ]
    tables = api(page, "GET", f"database/{database}/tables/?q=(schema_name:default)")["result"]
    assert TABLE in [table["value"] for table in tables]

    dataset = api(
        page, "POST", "dataset/", {"database": database, "schema": "default", "table_name": TABLE}
    )["id"]
    reflected = api(page, "GET", f"dataset/{dataset}")["result"]["columns"]
    assert len(reflected) == 34
    columns = [{"id": column["id"], "column_name": column["column_name"]} for column in reflected]
    seen = {
        "column_name": "seen",
        "expression": "to_timestamp(log_time / 1000)",
        "type": "TIMESTAMP",
        "is_dttm": True,
    }
    api(page, "PUT", f"dataset/{dataset}", {"columns": [*columns, seen]})

    dashboard: int = api(
        page, "POST", "dashboard/", {"dashboard_title": "Checkout funnel", "published": True}
    )["id"]
    row: Json = {
        "type": "ROW",
        "id": "ROW",
        "children": [],
        "meta": {"background": "BACKGROUND_TRANSPARENT"},
    }
    layout: Json = {
        "DASHBOARD_VERSION_KEY": "v2",
        "ROOT_ID": {"type": "ROOT", "id": "ROOT_ID", "children": ["GRID_ID"]},
        "GRID_ID": {"type": "GRID", "id": "GRID_ID", "children": ["ROW"]},
        "ROW": row,
    }
    charts: list[tuple[str, Json, int]] = [
        ("Visitors by step", TIME_SERIES, 8),
        ("Who paid", FILTERED_TABLE, 4),
    ]
    for name, form, width in charts:
        chart = {
            "slice_name": name,
            "viz_type": form["viz_type"],
            "datasource_id": dataset,
            "datasource_type": "table",
            "dashboards": [dashboard],
            "params": json.dumps({**form, "datasource": f"{dataset}__table"}),
        }
        number = api(page, "POST", "chart/", chart)["id"]
        key = f"CHART-{number}"
        layout[key] = {
            "type": "CHART",
            "id": key,
            "children": [],
            "meta": {"chartId": number, "width": width, "height": 60},
        }
        row["children"].append(key)
    api(page, "PUT", f"dashboard/{dashboard}", {"position_json": json.dumps(layout)})
    return dashboard


def check_dashboard(page: Page, dashboard: int) -> None:
    responses: list[Response] = []
    page.on("response", lambda response: responses.append(response))
    page.goto(f"/superset/dashboard/{dashboard}/")
    expect(page.locator(".echarts_timeseries_line canvas")).to_be_visible(timeout=120_000)
    expect(page.get_by_text("Tromsø").first).to_be_visible(timeout=120_000)

    cursor = psycopg2.connect("").cursor()
    cursor.execute(
        f"SELECT city, browser, cast(count(*) AS string) FROM {TABLE}"
        " WHERE step_id = 4 GROUP BY city, browser"
    )
    shown = [
        tuple(row.locator("td").all_inner_texts()) for row in page.locator(".table tbody tr").all()
    ]
    assert set(cursor.fetchall()) == {cells for cells in shown if cells}, shown

    results = [each.json()["result"][0] for each in responses if "/chart/data" in each.url]
    [points] = [result["data"] for result in results if "seen" in result["colnames"]]
    cursor.execute(f"SELECT step_name, count(*) FROM {TABLE} GROUP BY step_name")
    for step, visitors in cursor.fetchall():
        assert sum(point[step] or 0 for point in points) == visitors
    assert {
        later["seen"] - earlier["seen"] for earlier, later in zip(points, points[1:], strict=False)
    } == {300_000}


def main() -> None:
    password = secrets.token_urlsafe()
    address = start_superset(password)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=address, viewport={"width": 1280, "height": 660})
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        login = page.request.post("/login/", form={"username": "admin", "password": password})
        assert login.ok, login.text()
        check_dashboard(page, build_dashboard(page))
        # The lines are drawn in an animation.
        page.wait_for_timeout(2000)
        page.screenshot(path=sys.argv[1])
    print("ok      superset")


if __name__ == "__main__":
    main()
