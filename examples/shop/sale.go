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
	errSoldOut    = errors.New("sold out")
	errStaleToken = errors.New("a later holder of the sale's lock came first")
)

// An Order is one item bought in a flash sale.
type Order struct {
	ID   int64 `json:"id"`
	Left int64 `json:"left"`
}

// buy sells one item of a flash sale. The lock keeps other buyers out between reading the stock and
// writing it. A lock cannot stop a holder that is paused there until its lease has expired, so the
// database also checks the lock's fencing token.
func (s *shop) buy(ctx context.Context, product int64) (order Order, err error) {
	// A fenced lock leaves its counter in Redis, so check that the product exists before naming a
	// lock after it.
	if _, err := s.catalog.product(ctx, product); err != nil {
		return order, err
	}
	name := "shop:sale:" + strconv.FormatInt(product, 10)
	var highest int64
	try := func() error {
		return s.locks.Fenced(name).Do(ctx, func(ctx context.Context) (err error) {
			token, _ := lock.Token(ctx, name)
			order, highest, err = s.sell(ctx, product, token)
			return err
		}, lock.Wait(20*time.Second), lock.TokenAbove(highest))
	}

	err = try()
	if errors.Is(err, errStaleToken) {
		// Redis may have lost the counter. The first try has learned the database's highest token,
		// so the second one gets a token above it.
		err = try()
	}
	if order.ID != 0 {
		// The database accepted the token, so the order is valid even if the lease was lost.
		return order, nil
	}
	return order, err
}

// sell places one order under a fencing token. It also returns the highest token that the database
// has seen.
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
		err = errStaleToken
	}
	return Order{ID: id, Left: stock - 1}, highest, err
}
