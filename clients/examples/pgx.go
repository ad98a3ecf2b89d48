// pgx, for Go: binary values, a batch and COPY.
package main

import (
	"context"
	"log"
	"reflect"
	"time"

	"github.com/jackc/pgx/v4"
)

func main() {
	ctx := context.Background()
	connection, err := pgx.Connect(ctx, "")
	check(err)
	defer connection.Close(ctx)

	var (
		amount float64
		placed time.Time
		items  []int32
	)
	query := "SELECT amount, placed, items FROM shop.orders WHERE id = $1 AND customer = $2"
	check(connection.QueryRow(ctx, query, 2, "O'Brien").Scan(&amount, &placed, &items))
	expect([]any{1.25, time.Date(2024, 5, 2, 12, 0, 0, 0, time.UTC), []int32{1, 2}}, []any{amount, placed, items})

	_, err = connection.Exec(ctx, "CREATE TABLE from_pgx (n INT, s STRING)")
	check(err)
	batch := &pgx.Batch{}
	batch.Queue("INSERT INTO from_pgx VALUES ($1, $2)", 1, "a")
	batch.Queue("INSERT INTO from_pgx VALUES ($1, $2)", 2, nil)
	check(connection.SendBatch(ctx, batch).Close())
	_, err = connection.CopyFrom(ctx, pgx.Identifier{"from_pgx"}, []string{"n", "s"}, pgx.CopyFromRows([][]any{{3, "c"}}))
	check(err)

	var sum int64
	check(connection.QueryRow(ctx, "SELECT sum(n) FROM from_pgx").Scan(&sum))
	expect(int64(6), sum)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func expect(expected, found any) {
	if !reflect.DeepEqual(expected, found) {
		log.Fatalf("expected %v, found %v", expected, found)
	}
}
