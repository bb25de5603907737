package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/lock"
)

var (
	errSoldOut   = errors.New("sold out")
	errOvertaken = errors.New("a later holder of the sale's lock came first")
)

// An Order is one item bought in a flash sale.
type Order struct {
	ID   int64 `json:"id"`
	Left int64 `json:"left"`
}

// buy sells one item of a flash sale. The lock keeps buyers apart between reading
// the stock and writing it. The token covers what no lock can: a holder that is
// paused there until its lease has run out.
func (s *shop) buy(ctx context.Context, product int64) (order Order, err error) {
	// A fenced lock leaves its counter in Redis, so a made-up id must not name one.
	if _, err := s.catalog.product(ctx, product); err != nil {
		return order, err
	}
	name := "shop:sale:" + strconv.FormatInt(product, 10)
	highest := int64(0)
	// If Redis has lost the counter, the first try is refused and learns where it stood.
	for try := 0; try == 0 || try == 1 && errors.Is(err, errOvertaken); try++ {
		err = s.locks.Fenced(name).Do(ctx, func(ctx context.Context) (err error) {
			token, _ := lock.Token(ctx, name)
			order, highest, err = s.sell(ctx, product, token)
			return err
		}, lock.Wait(20*time.Second), lock.TokenAbove(highest))
	}
	if order.ID != 0 {
		return order, nil // the database took the token, whatever became of the lease
	}
	return order, err
}

// sell also returns the highest token that the database has seen.
func (s *shop) sell(ctx context.Context, product, token int64) (_ Order, highest int64, _ error) {
	stock, highest, err := s.db.claimSale(ctx, product, token)
	if err != nil {
		return Order{}, highest, err
	}
	if stock == 0 {
		return Order{}, highest, errSoldOut
	}
	id, err := s.db.placeOrder(ctx, product, token, stock-1)
	if errors.Is(err, pgx.ErrNoRows) {
		err = errOvertaken
	}
	return Order{ID: id, Left: stock - 1}, highest, err
}
