package postgres_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/internal/testenv/redistest"
	. "github.com/corral/corral/test/follow/followtest"
)

// Hosted databases hand out DSNs that end in "sslmode=require&channel_binding=require".
func TestDSNWithChannelBinding(t *testing.T) {
	t.Parallel()
	db := setUp(t, pgtest.Server(t), func(dsn string) follow.Source {
		return postgres.Source(strings.Replace(dsn, "sslmode=disable", "sslmode=require&channel_binding=require", 1))
	})
	f := NewFleet(t, db)

	// Channel binding needs both TLS and SCRAM.
	certificate, key := selfSigned(t)
	writeServerFile(f, "server.crt", certificate)
	writeServerFile(f, "server.key", key)
	writeServerFile(f, "pg_hba.conf", "host all all 127.0.0.1/32 scram-sha-256")
	set(f, "ssl", "on")

	a := f.Start()
	a.Want(1, "Ada")
	f.Run("UPDATE users SET name = 'Ada 2' WHERE id = 1")
	a.Synced().Want(1, "Ada 2")
	Equal(t, "replication connections that use TLS",
		f.Count("SELECT count(*) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl"), 1)
}

// writeServerFile makes the server write a file in its data directory, because it accepts a private
// key only if its own account owns the file.
func writeServerFile(f *Fleet, name, text string) {
	f.Run(fmt.Sprintf(`COPY (SELECT string_to_table('%s', E'\n')) TO PROGRAM 'umask 077; cat > %s'`, text, name))
}

// selfSigned returns a new certificate and its private key, both in PEM.
func selfSigned(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	Must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func TestPassfileIsReadForEachConnection(t *testing.T) {
	f, dsn := withDSN(t)
	role := newRole(f)
	passfile := filepath.Join(t.TempDir(), "passfile")
	rotate := func(password string) {
		f.Run("ALTER ROLE " + role + " PASSWORD '" + password + "'")
		Must(t, os.WriteFile(passfile, []byte("*:*:*:"+role+":"+password+"\n"), 0o600))
	}
	f.Source = func(addr string) follow.Source {
		return postgres.Source(ChangeURL(t, dsn, addr, "", url.User(role)) + "&passfile=" + passfile)
	}
	rotate("first")
	a := f.Start()
	rotate("second")
	a.Relay.HangUp()
	a.Synced()
}

func TestBeforeConnect(t *testing.T) {
	f, dsn := withDSN(t)
	f.MaxLag = time.Second
	role := newRole(f)
	var hook atomic.Value
	f.Source = func(addr string) follow.Source {
		return postgres.NewSource(ChangeURL(t, dsn, addr, "", url.User(role)), postgres.Options{
			BeforeConnect: func(_ context.Context, config *pgx.ConnConfig) error {
				password, err := hook.Load().(func() (string, error))()
				config.Password = password
				return err
			},
		})
	}
	hook.Store(func() (string, error) { return role, nil })
	a := f.Start()

	f.Run("ALTER ROLE " + role + " PASSWORD 'rotated'")
	hook.Store(func() (string, error) { return "", errors.New("no token") })
	a.Relay.HangUp()
	a.AwaitErr("BeforeConnect failed: no token")
	hook.Store(func() (string, error) { panic("worse") })
	a.AwaitErr("panic: worse")
	hook.Store(func() (string, error) {
		<-t.Context().Done()
		return "", nil
	})
	a.AwaitErr("BeforeConnect failed: context deadline exceeded")
	hook.Store(func() (string, error) { return "rotated", nil })
	a.Synced()
}
