package transactions

import (
	"context"
	"testing"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

func withGormTx(ctx context.Context, db *gorm.DB, fn func(context.Context) error) error {
	return cache.InTransaction(ctx, func(ctx context.Context) error {
		return db.WithContext(context.WithoutCancel(ctx)).Transaction(func(tx *gorm.DB) error {
			return fn(context.WithValue(ctx, txKey{}, tx))
		})
	})
}

type gormStore struct{ db *gorm.DB }

type user struct {
	ID   int64
	Name string
}

func (s gormStore) querier(ctx context.Context) *gorm.DB {
	if tx, ok := ctx.Value(txKey{}).(*gorm.DB); ok {
		return tx.WithContext(ctx)
	}
	return s.db.WithContext(ctx)
}

func (s gormStore) transact(ctx context.Context, fn func(context.Context) error) error {
	return withGormTx(ctx, s.db, fn)
}

func (s gormStore) name(ctx context.Context, id int64) (string, error) {
	var u user
	err := s.querier(ctx).Take(&u, id).Error
	return u.Name, err
}

func (s gormStore) rename(ctx context.Context, id int64, name string) error {
	return s.querier(ctx).Model(&user{ID: id}).Update("name", name).Error
}

func TestGORM(t *testing.T) {
	testRecipe(t, func(url string) store {
		db, err := gorm.Open(postgres.New(postgres.Config{Conn: openSQL(t, url)}))
		Must(t, err)
		return gormStore{db}
	})
}
