package postgres_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
	. "github.com/corral/corral/internal/followtest"
	"github.com/corral/corral/internal/pgproc/pgtest"
	. "github.com/corral/corral/internal/redistest"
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

// writeServerFile has the server write a file in its data directory, since it accepts a private
// key only if its own account is the owner.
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
