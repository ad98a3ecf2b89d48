// pgJDBC: metadata, fetch size, batches and cancel.
import java.math.BigDecimal;
import java.sql.*;
import java.util.*;
import java.util.concurrent.*;

public class Jdbc {
  public static void main(String[] arguments) throws Exception {
    Map<String, String> env = System.getenv();
    String url = "jdbc:postgresql://" + env.get("PGHOST") + ":" + env.get("PGPORT") + "/default";
    try (Connection connection = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"))) {
      metadata(connection.getMetaData());
      queries(connection);
      batches(connection);
      cancel(connection);
    }
  }

  static void metadata(DatabaseMetaData meta) throws SQLException {
    check(true, column(meta.getSchemas(), "TABLE_SCHEM").contains("shop"));
    check(true, column(meta.getCatalogs(), "TABLE_CAT").contains("default"));
    check(Set.of("orders", "daily"), Set.copyOf(column(meta.getTables(null, "shop", "%", null), "TABLE_NAME")));
    check(List.of("10"), column(meta.getColumns(null, "shop", "orders", "amount"), "COLUMN_SIZE"));
    check(List.of("The order number"), column(meta.getColumns(null, "shop", "orders", "id"), "REMARKS"));
    check(List.of(), column(meta.getPrimaryKeys(null, "shop", "orders"), "COLUMN_NAME"));
    check(List.of(), column(meta.getImportedKeys(null, "shop", "orders"), "FK_NAME"));
    check(List.of(), column(meta.getIndexInfo(null, "shop", "orders", false, true), "INDEX_NAME"));
    check(true, column(meta.getTypeInfo(), "TYPE_NAME").contains("numeric"));
    check(false, meta.getSQLKeywords().isEmpty());
  }

  static void queries(Connection connection) throws SQLException {
    connection.setSchema("shop");
    String sql = "SELECT amount, items FROM orders WHERE customer = ? AND placed >= ? ORDER BY id";
    try (PreparedStatement query = connection.prepareStatement(sql)) {
      query.setString(1, "O'Brien");
      query.setTimestamp(2, Timestamp.valueOf("2024-05-02 12:00:00"));
      // After five runs the driver prepares the statement, and asks for binary values.
      for (int run = 0; run < 7; run++) {
        ResultSet rows = query.executeQuery();
        rows.next();
        check(new BigDecimal("1.25"), rows.getBigDecimal(1));
        check(List.of(1, 2), List.of((Integer[]) rows.getArray(2).getArray()));
        check(10, rows.getMetaData().getPrecision(1));
      }
    }
    connection.setAutoCommit(false);
    try (Statement query = connection.createStatement()) {
      query.setFetchSize(100);
      check(250, column(query.executeQuery("SELECT id FROM orders"), "id").size());
    }
    connection.setSchema("default");
  }

  static void batches(Connection connection) throws SQLException {
    connection.createStatement().execute("CREATE TABLE from_jdbc (n INT, day DATE)");
    try (PreparedStatement insert = connection.prepareStatement("INSERT INTO from_jdbc VALUES (?, ?)")) {
      for (int n = 0; n < 300; n++) {
        insert.setInt(1, n);
        insert.setDate(2, java.sql.Date.valueOf("2024-05-01"));
        insert.addBatch();
      }
      check(300, Arrays.stream(insert.executeBatch()).sum());
    }
    connection.commit();
    String count = "SELECT count(*) AS n FROM from_jdbc WHERE day = '2024-05-01'";
    check(List.of("300"), column(connection.createStatement().executeQuery(count), "n"));
  }

  static void cancel(Connection connection) throws SQLException {
    Statement query = connection.createStatement();
    ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    timer.schedule(() -> { query.cancel(); return null; }, 500, TimeUnit.MILLISECONDS);
    timer.shutdown();
    try {
      query.executeQuery("SELECT * FROM endless");
      throw new AssertionError("the query was not cancelled");
    } catch (SQLException error) {
      check("57014", error.getSQLState());
    }
  }

  static List<String> column(ResultSet rows, String name) throws SQLException {
    List<String> values = new ArrayList<>();
    while (rows.next()) values.add(rows.getString(name));
    return values;
  }

  static void check(Object expected, Object found) {
    if (!expected.equals(found)) throw new AssertionError("expected " + expected + ", found " + found);
  }
}
