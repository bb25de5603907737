package binlog_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/binlog"
	"github.com/corral/corral/internal/testenv/mysqlproc"
	. "github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/test/follow/followtest"
)

// loopbackCertificate returns a self-signed certificate for 127.0.0.1, and the path of a PEM file
// that has both the certificate and its key.
func loopbackCertificate(t *testing.T) (tls.Certificate, string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})...)
	path := filepath.Join(t.TempDir(), "loopback.pem")
	Must(t, os.WriteFile(path, text, 0o600))
	certificate, err := tls.X509KeyPair(text, text)
	Must(t, err)
	return certificate, path
}

// registerTLS registers config with the driver, and returns the DSN parameter that selects it.
func (f *fleet) registerTLS(config *tls.Config) string {
	Must(f.T, mysql.RegisterTLSConfig(f.name, config))
	f.T.Cleanup(func() { mysql.DeregisterTLSConfig(f.name) })
	return "tls=" + f.name
}

// wantEncrypted checks that following works with a DSN parameter, and that both connections are
// encrypted. A connection that is not encrypted shows the account's name.
func (f *fleet) wantEncrypted(param string) {
	f.T.Helper()
	tap := f.useWiretap(param)
	f.wantFollowing(f.Start())
	Equal(f.T, "open connections", tap.open(), 2)
	Equal(f.T, "connections in plain text", tap.sentOn(f.name), 0)
}

// wantRefused checks that the follower gives up for cause, before it has sent the account's name.
func (f *fleet) wantRefused(param, cause string) {
	f.T.Helper()
	tap := f.useWiretap(param)
	f.Launch().Follow().AwaitErr(cause)
	Equal(f.T, "connections in plain text", tap.sentOn(f.name), 0)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	certificate, path := loopbackCertificate(t)
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	runInTurn(t, ownServer(t, "--ssl-cert="+path, "--ssl-key="+path, "--ssl-ca="+path), []serverCase{
		{"verified", func(f *fleet) {
			var verified atomic.Int32
			f.wantEncrypted(f.registerTLS(&tls.Config{RootCAs: roots, VerifyConnection: func(state tls.ConnectionState) error {
				verified.Add(int32(len(state.VerifiedChains)))
				return nil
			}}))
			Equal(f.T, "verified connections", verified.Load(), 2)
		}},
		{"skip-verify", func(f *fleet) { f.wantEncrypted("tls=skip-verify") }},
		{"preferred", func(f *fleet) { f.wantEncrypted("tls=preferred") }},
		{"REQUIRE SSL", func(f *fleet) {
			f.Run("ALTER USER " + f.name + " REQUIRE SSL")
			plain := f.Launch().Follow()
			plain.AwaitErr("Access denied")
			Must(f.T, plain.Close())
			f.wantEncrypted("tls=skip-verify")
		}},
		{"client certificate", func(f *fleet) {
			f.Run("ALTER USER " + f.name + " REQUIRE X509")
			f.wantEncrypted(f.registerTLS(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}}))
		}},
		{"set by BeforeConnect", func(f *fleet) {
			f.Run("ALTER USER " + f.name + " REQUIRE SSL")
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				config.TLS = &tls.Config{RootCAs: roots} // The driver takes the server's name from the address.
				return nil
			})
			f.wantFollowing(f.Start())
		}},
		{"named by BeforeConnect", func(f *fleet) {
			f.Run("ALTER USER " + f.name + " REQUIRE SSL")
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				config.TLSConfig = "skip-verify"
				return nil
			})
			f.wantFollowing(f.Start())
		}},
		{"untrusted", func(f *fleet) { f.wantRefused("tls=true", "certificate") }},
		{"another name", func(f *fleet) {
			f.wantRefused(f.registerTLS(&tls.Config{RootCAs: roots, ServerName: "db.invalid"}), "certificate")
		}},
	})
}

func TestServerWithoutTLS(t *testing.T) {
	t.Parallel()
	var server *mysqlproc.Server
	if mysqlproc.IsMariaDB() {
		server = sharedServer(t)
	} else {
		server = ownServer(t, "--tls-version=") // MySQL makes itself a certificate otherwise.
	}
	runInTurn(t, server, []serverCase{
		{"preferred", func(f *fleet) {
			tap := f.useWiretap("tls=preferred")
			f.wantFollowing(f.Start())
			Equal(f.T, "the server has no TLS", tap.sentOn(f.name) > 0, true)
		}},
		{"required", func(f *fleet) { f.wantRefused("tls=skip-verify", "TLS") }},
	})
}

func TestWaysToReachTheServer(t *testing.T) {
	t.Parallel()
	runInTurn(t, sharedServer(t), []serverCase{
		{"Unix socket", func(f *fleet) {
			f.Source = func(string) follow.Source {
				socket := filepath.Join(f.server.Dir, "socket")
				return binlog.Source(fmt.Sprintf("%s:%s@unix(%s)/%[1]s", f.name, followerPassword, socket))
			}
			f.wantFollowing(f.Start())
		}},
		// Nothing answers at the DSN's address, so a connection that ignores the function fails.
		{"DialFunc", func(f *fleet) {
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				config.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
					return new(net.Dialer).DialContext(ctx, network, f.Addr)
				}
				return nil
			})
			a := f.Launch()
			a.Relay.Hold("")
			f.wantFollowing(a.Follow())
		}},
		// The driver does not let other packages use a dialer that is registered with it.
		{"registered dialer", func(f *fleet) {
			mysql.RegisterDialContext(f.name, func(ctx context.Context, addr string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", addr)
			})
			defer mysql.DeregisterDialContext(f.name)
			f.Source = func(addr string) follow.Source {
				return binlog.Source(strings.Replace(f.dsn(addr), "@tcp", "@"+f.name, 1))
			}
			f.Launch().Follow().WantWrongSetup("DialFunc")
		}},
	})
}

// An application is likely to give the follower the parameters of its own DSN.
func TestApplicationsDSNParameters(t *testing.T) {
	t.Parallel()
	for name, params := range map[string]string{
		"GORM's":      "charset=utf8mb4&parseTime=True&loc=Local",
		"time zone":   "parseTime=true&loc=Asia%2FTokyo&time_zone=%27%2B09%3A00%27",
		"latin1":      "charset=latin1&collation=latin1_swedish_ci",
		"autocommit":  "autocommit=0",
		"sql_mode":    "sql_mode=%27ANSI,NO_BACKSLASH_ESCAPES,TRADITIONAL,PAD_CHAR_TO_FULL_LENGTH%27",
		"timeouts":    "timeout=20s&readTimeout=20s&writeTimeout=20s&wait_timeout=600",
		"limits":      "sql_select_limit=1&group_concat_max_len=4&sql_safe_updates=1",
		"driver's":    "interpolateParams=true&multiStatements=true&columnsWithAlias=true&clientFoundRows=true&rejectReadOnly=true",
		"compression": "compress=true",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			f.Source = func(addr string) follow.Source { return binlog.Source(f.dsn(addr) + "?" + params) }
			a := f.Start()
			f.wantFollowing(a)

			// An open transaction would block the migration, or hide it and later commits.
			f.Run("SET lock_wait_timeout = 20; ALTER TABLE users ADD age int FIRST")
			f.wantFollowing(a)
		})
	}
}

func TestBeforeConnect(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	f.MaxLag = time.Second // This shortens the time that a connection may take.
	var hook atomic.Value
	var calls atomic.Int32
	tap := new(wiretap)
	f.useHook(func(_ context.Context, config *mysql.Config) (err error) {
		if config.Passwd != followerPassword {
			t.Error("BeforeConnect received the changes of an earlier call")
		}
		calls.Add(1)
		config.DialFunc = tap.dial
		config.Passwd, err = hook.Load().(func() (string, error))()
		return err
	})
	rotate := func(password string) {
		f.Run("ALTER USER " + f.name + " IDENTIFIED BY '" + password + "'")
		hook.Store(func() (string, error) { return password, nil })
	}
	rotate("first-token")
	a := f.Launch().FollowWith(follow.Options{MaxLag: followtest.ShortLag}).Synced()
	Equal(t, "calls", int(calls.Load()), tap.dialed())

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
	rotate("second-token")
	a.Synced()
	wantNoPassword(t, a.Log.String(), "first-token", "second-token")
}

// askForClearText plays a server that asks for the password in clear text, as one that takes IAM
// tokens does. It returns the client's answer.
func askForClearText(client net.Conn, greeting []byte) string {
	defer client.Close()
	const authSwitch = "\xfemysql_clear_password\x00"
	_, _ = client.Write(greeting)
	readPacket(client)
	_, _ = client.Write(append([]byte{byte(len(authSwitch)), 0, 0, 2}, authSwitch...))
	return string(readPacket(client)[4:])
}

// readPacket returns a packet of under 64 KiB with its header. After an error the packet is empty.
func readPacket(from io.Reader) []byte {
	header := make([]byte, 4)
	_, _ = io.ReadFull(from, header)
	body := make([]byte, int(header[0])|int(header[1])<<8)
	_, _ = io.ReadFull(from, body)
	return append(header, body...)
}

// The driver applies allowCleartextPasswords to the control connection, but it does not make the
// dump connection.
func TestClearTextPasswordOnTheDumpConnection(t *testing.T) {
	t.Parallel()
	for name, allowed := range map[string]bool{"allowed": true, "not allowed": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, sharedServer(t))
			server, err := net.Dial("tcp", f.Addr)
			Must(t, err)
			greeting := readPacket(server)
			Must(t, server.Close())

			near, far := net.Pipe()
			defer near.Close()
			answer := Go(func() string { return askForClearText(far, greeting) })
			var calls atomic.Int32
			f.useHook(func(_ context.Context, config *mysql.Config) error {
				config.AllowCleartextPasswords = allowed
				if calls.Add(1) == 2 {
					config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return near, nil }
				}
				return nil
			})
			f.Launch().Follow()
			Equal(t, "the password was sent", strings.HasPrefix(Receive(t, answer), followerPassword), allowed)
		})
	}
}

func TestCloseDoesNotWaitForBeforeConnect(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedServer(t))
	called := make(chan struct{}, 1)
	f.useHook(func(context.Context, *mysql.Config) error {
		called <- struct{}{}
		<-t.Context().Done()
		return errors.New("too late")
	})
	a := f.Launch().Follow()
	Receive(t, called)
	wantPromptClose(t, a)
}

func wantNoPassword(t *testing.T, text string, passwords ...string) {
	t.Helper()
	for _, password := range append(passwords, followerPassword) {
		for line := range strings.Lines(text) {
			if strings.Contains(line, password) {
				t.Fatalf("a password is in: %s", line)
			}
		}
	}
}

// printedEveryWay returns what fmt and slog make of a value, alone and as a field of a struct.
func printedEveryWay(value any) string {
	var text strings.Builder
	for _, v := range []any{value, struct{ Exported, unexported any }{value, value}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			fmt.Fprintf(&text, verb+"\n", v)
		}
		slog.New(slog.NewTextHandler(&text, nil)).Info("", "value", v)
		slog.New(slog.NewJSONHandler(&text, nil)).Info("", "value", v)
	}
	return text.String()
}

func TestPasswordIsNeverShown(t *testing.T) {
	t.Parallel()
	runInTurn(t, sharedServer(t), []serverCase{
		{"following", func(f *fleet) {
			source := binlog.Source(f.dsn(f.Addr))
			f.Source = func(string) follow.Source { return source }
			a := f.Start()
			wantNoPassword(f.T, printedEveryWay(source)+printedEveryWay(a.Client.Stats())+a.Log.String())
		}},
		{"wrong password", func(f *fleet) {
			f.Run("ALTER USER " + f.name + " IDENTIFIED BY 'another'")
			a := f.Launch().Follow()
			a.AwaitErr("Access denied")
			wantNoPassword(f.T, printedEveryWay(a.Status())+printedEveryWay(syncBriefly(a))+a.Log.String())
		}},
		{"malformed DSN", checkMalformedDSNs},
	})
}

func checkMalformedDSNs(f *fleet) {
	a := f.Launch()
	// The driver has a default address, which no DSN that it misreads may reach.
	neverDial := binlog.Options{BeforeConnect: func(context.Context, *mysql.Config) error { return errors.New("not dialed") }}
	for _, form := range []string{
		"app:$password@tcp($addr)",
		"app:$password@tcp($addr/shop",
		"app:$password@$addr/shop",
		"app:$password/shop",
		"app:$password/and-more@tcp($addr)",
		"app:and/$password%zz@tcp($addr)",
		"mysql://app:$password@$addr/shop",
		"mysql://$addr/shop?user=app&password=$password",
		"user=app password=$password host=$addr dbname=shop",
		"app:$password@tcp($addr)/shop?tls=unregistered",
		"app:$password@tcp($addr)/shop?parseTime=$password",
		"app:$password@tcp($addr)/shop?strict=true",
	} {
		source := binlog.NewSource(strings.NewReplacer("$password", followerPassword, "$addr", f.Addr).Replace(form), neverDial)
		follower, err := follow.Start(source, follow.Options{Name: followtest.Name}, follow.Keys(a.Users, "users", "id"))
		if err == nil {
			f.T.Errorf("Start accepted %s", form)
			Must(f.T, follower.Close())
		}
		wantNoPassword(f.T, printedEveryWay(source)+printedEveryWay(err)+a.Log.String())
	}
}
