package binlog_test

import (
	"context"
	"errors"
	"testing"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/corral/corral/cache"
	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

type gormProduct struct {
	gorm.Model
	Name string
}

func (gormProduct) TableName() string { return "products" }

// A gormPricedProduct is a later release's model of the same table.
type gormPricedProduct struct {
	gorm.Model
	Name  string
	Price int `gorm:"index"`
}

func (gormPricedProduct) TableName() string { return "products" }

func TestGORM(t *testing.T) {
	t.Parallel()
	const params = "charset=utf8mb4&parseTime=True&loc=Local"
	f := newFleet(t, sharedServer(t))
	f.Source = func(addr string) follow.Source { return binlog.Source(f.dsn(addr) + "?" + params) }
	pool := connect(t, f.server.DSN("", f.name)+"&"+params)
	db, err := gorm.Open(gormmysql.New(gormmysql.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	Must(t, err)
	Must(t, db.AutoMigrate(new(gormProduct)))

	a := f.Launch()
	names := followtest.NewCache(a, "products", cache.Options[uint, string]{})
	a.Follow(follow.Keys(names, "products", "id")).Synced().SetSentinel()
	want := func(id uint, name string) {
		t.Helper()
		Equal(t, "the product", followtest.Read(a.Synced(), names, id, func(ctx context.Context, id uint) (string, error) {
			var product gormProduct
			err := db.WithContext(ctx).First(&product, id).Error
			if errors.Is(err, gorm.ErrRecordNotFound) {
				err = cache.ErrNotFound
			}
			return product.Name, err
		}), name)
	}

	want(1, followtest.Absent)
	products := []gormProduct{{Name: "pen"}, {Name: "ink"}}
	Must(t, db.Create(&products).Error)
	want(1, "pen")
	want(2, "ink")

	// A nested transaction logs its savepoint as text.
	Must(t, db.Transaction(func(tx *gorm.DB) error {
		return tx.Transaction(func(tx *gorm.DB) error { return tx.Model(&products[0]).Update("name", "quill").Error })
	}))
	followtest.WantLeft(a.Synced(), names, "[2]", 1, 2)
	want(1, "quill")
	Must(t, db.Delete(&products[0]).Error) // This only sets deleted_at.
	want(1, followtest.Absent)

	// Every instance migrates when it starts, and usually changes nothing.
	Must(t, db.AutoMigrate(new(gormProduct)))
	followtest.WantLeft(a.Synced(), names, "[2]", 2)

	Must(t, db.AutoMigrate(new(gormPricedProduct)))
	followtest.WantLeft(a.Synced(), names, "[]", 2)
	want(2, "ink")
	followtest.Fill(a, names, 3)
	Must(t, db.Model(new(gormPricedProduct)).Where("id = 2").Updates(gormPricedProduct{Name: "blue ink", Price: 3}).Error)
	want(2, "blue ink")
	followtest.WantLeft(a, names, "[3]", 3)
	a.WantCleared(false)
}
