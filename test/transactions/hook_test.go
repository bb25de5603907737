package transactions

import (
	"context"
	"testing"
	"time"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// replicaLag is short enough for a test to wait out, and long enough for a busy machine.
const replicaLag = 2 * time.Second

// A hookedUser calls a function from GORM's AfterUpdate hook, which runs before the commit.
type hookedUser struct {
	ID          int64
	Name        string
	afterUpdate func(context.Context) error
}

func (*hookedUser) TableName() string { return "users" }

func (u *hookedUser) AfterUpdate(tx *gorm.DB) error { return u.afterUpdate(tx.Statement.Context) }

// The hook deletes the key without InTransaction, and a reader caches the old name again before the
// commit. The control is a cache without ReplicaLag.
func TestADeleteJustBeforeTheCommit(t *testing.T) {
	t.Parallel()
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: openSQL(t, pgtest.Start(t))}))
	Must(t, err)
	Must(t, db.Exec(schema).Error)
	f := &fleet{store: gormStore{db}}
	redis := Start(t)
	f.writer = newInstance(t, redis, replicaLag)
	f.other = newInstance(t, redis, replicaLag)
	control := newInstance(t, Start(t), -1)
	f.expectServed(t, 1, "old")

	began := time.Now()
	u := &hookedUser{ID: 1, afterUpdate: func(ctx context.Context) error {
		Must(t, control.Delete(ctx, 1))
		Equal(t, "the control's name", f.read(t.Context(), t, control, 1), "old")
		Must(t, f.writer.Delete(ctx, 1))
		f.expectServed(t, 1, "old")
		return nil
	}}
	Must(t, db.WithContext(t.Context()).Model(u).Update("name", "new").Error)
	if took := time.Since(began); took >= replicaLag {
		t.Skipf("this machine took %v for a transaction that must end within ReplicaLag", took)
	}

	f.awaitServed(t, 1, "new")
	Equal(t, "loads, with the one before the update", f.writer.Stats().Loads+f.other.Stats().Loads, 3)
	Equal(t, "the control's name", f.read(t.Context(), t, control, 1), "old")
}
