package redisson

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/corral/corral/internal/testenv/redisproc"
	"github.com/corral/corral/internal/testenv/redistest"
)

type identity struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue makes a certificate for ips, or a CA if there is no issuer.
func issue(t *testing.T, issuer *identity, ips ...net.IP) *identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	redistest.Must(t, err)
	id := &identity{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: ips,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = id
	}
	der, err := x509.CreateCertificate(rand.Reader, id.cert, issuer.cert, key.Public(), issuer.key)
	redistest.Must(t, err)
	id.cert, err = x509.ParseCertificate(der)
	redistest.Must(t, err)
	return id
}

func (id *identity) certPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.cert.Raw})
}

func (id *identity) pemFile(t *testing.T) string {
	der, err := x509.MarshalPKCS8PrivateKey(id.key)
	redistest.Must(t, err)
	return tempFile(t, slices.Concat(id.certPEM(), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}

func (id *identity) pkcs12File(t *testing.T, encoder *pkcs12.Encoder, ca *identity) string {
	data, err := encoder.Encode(id.key, id.cert, []*x509.Certificate{ca.cert}, secret)
	redistest.Must(t, err)
	return tempFile(t, data)
}

// listenTLS gives s a second port, on which it demands a client certificate.
func listenTLS(t *testing.T, s *redisproc.Server, ca *identity, ips ...net.IP) (addr string) {
	t.Helper()
	if len(s.Admin.ConfigGet(t.Context(), "tls-port").Val()) == 0 {
		redistest.Missing(t, errors.New("redis-server was built without TLS"))
	}
	own := issue(t, ca, ips...).pemFile(t)
	for _, pair := range [][2]string{{"tls-cert-file", own}, {"tls-key-file", own}, {"tls-ca-cert-file", tempFile(t, ca.certPEM())}} {
		redistest.Must(t, s.Admin.ConfigSet(t.Context(), pair[0], pair[1]).Err())
	}
	// This is retried, because another process may take a free port first.
	redistest.Eventually(t, "the server has a TLS port", func() bool {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		redistest.Must(t, err)
		addr = l.Addr().String()
		redistest.Must(t, l.Close())
		return s.Admin.ConfigSet(t.Context(), "tls-port", strconv.Itoa(l.Addr().(*net.TCPAddr).Port)).Err() == nil
	})
	return addr
}

var loopback = net.IPv4(127, 0, 0, 1)

func TestTLS(t *testing.T) {
	t.Parallel()
	ca := issue(t, nil)
	client := issue(t, ca)
	named := listenTLS(t, redistest.Real(t).Servers[0], ca, loopback)
	misnamed := listenTLS(t, redistest.Real(t).Servers[0], ca)
	narrow := listenTLS(t, redistest.Real(t, "tls-protocols TLSv1.3", "tls-ciphersuites TLS_AES_128_GCM_SHA256").Servers[0], ca, loopback)

	store, err := pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.cert}, secret)
	redistest.Must(t, err)
	dir, err := os.Getwd()
	redistest.Must(t, err)
	relative, err := filepath.Rel(dir, tempFile(t, append([]byte("\ufeff"), ca.certPEM()...)))
	redistest.Must(t, err)
	var (
		keys      = "sslKeystore: " + client.pemFile(t) + "\n"
		trust     = "sslTruststore: file:" + relative + "\n"
		stranger  = "sslTruststore: " + tempFile(t, issue(t, nil).certPEM()) + "\n"
		passwords = "sslKeystorePassword: " + secret + "\nsslTruststorePassword: " + secret + "\n"
		both      = client.pkcs12File(t, pkcs12.LegacyDES, ca)
	)
	for _, c := range []struct{ name, addr, keys, refusal string }{
		{"PEM", named, keys + trust, ""},
		{"PKCS#12", named, passwords + "sslKeystore: file://" + client.pkcs12File(t, pkcs12.Modern, ca) +
			"\nsslTruststore: file:" + tempFile(t, store), ""},
		{"one old PKCS#12 file as both stores", named, passwords + "sslKeystore: " + both + "\nsslTruststore: " + both, ""},
		{"the system's roots", named, keys, "x509:"},
		{"STRICT, another CA", named, keys + stranger, "unknown authority"},
		{"STRICT, another name", misnamed, keys + trust, "cannot validate certificate for 127.0.0.1"},
		{"CA_ONLY, another name", misnamed, keys + trust + "sslVerificationMode: CA_ONLY", ""},
		{"CA_ONLY, another CA", named, keys + stranger + "sslVerificationMode: CA_ONLY", "unknown authority"},
		{"NONE", misnamed, keys + stranger + "sslVerificationMode: NONE", ""},
		{"no identification, another name", misnamed, keys + trust + "sslEnableEndpointIdentification: false", ""},
		{"no identification, another CA", named, keys + stranger + "sslEnableEndpointIdentification: false", "unknown authority"},
		{"a protocol in common", narrow, keys + trust + "sslProtocols: [TLSv1.3, TLSv1]", ""},
		{"no protocol in common", narrow, keys + trust + "sslProtocols: [TLSv1.2]", "protocol version"},
		{"a TLS 1.2 suite", named, keys + trust + "sslCiphers: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384]", ""},
		{"no suite in common", narrow, keys + trust + "sslCiphers: [TLS_AES_256_GCM_SHA384]", "not in sslCiphers"},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := connect(t, "singleServerConfig: {address: 'rediss://%s', retryAttempts: 0, reconnectionDelay: %s}\n%s",
				c.addr, "!<org.redisson.config.ConstantDelay> {delay: PT0.001S}", c.keys).Ping(t.Context()).Err()
			if c.refusal == "" {
				redistest.Must(t, err)
			} else {
				wantError(t, err, c.refusal)
			}
		})
	}
}

func TestReplicatedOverTLS(t *testing.T) {
	t.Parallel()
	ca := issue(t, nil)
	servers := redistest.Replicated(t).Servers
	rdb := connect(t, "replicatedServersConfig: {nodeAddresses: ['rediss://%s', 'rediss://%s'], scanInterval: 20, "+
		"retryAttempts: 0, clientName: svc, sslKeystore: %s, sslTruststore: %s}",
		listenTLS(t, servers[0], ca, loopback), listenTLS(t, servers[1], ca, loopback), issue(t, ca).pemFile(t), tempFile(t, ca.certPEM()))
	wantWriteOn(t, rdb, servers[0])
	id := rdb.ClientID(t.Context()).Val()
	setPrimary(t, servers[1], nil)
	setPrimary(t, servers[0], servers[1])
	redistest.Eventually(t, "the idle connection is closed", func() bool {
		return servers[0].Admin.Do(t.Context(), "client", "list", "id", id).Val() == ""
	})
	wantWriteOn(t, rdb, servers[1]) // No retry can hide a dead connection here.
}

func TestTLSSettingsThatAreRefusedOrNoted(t *testing.T) {
	const file = "singleServerConfig:\n  address: rediss://h.invalid:1\n  "
	ca := issue(t, nil)
	locked := issue(t, ca).pkcs12File(t, pkcs12.Modern, ca)
	encrypted := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte("x")})
	for _, c := range [][2]string{
		{"sslKeystore: file:./absent.p12", "line 3: singleServerConfig.sslKeystore: cannot be read"},
		{"sslKeystore: " + locked + "\n  sslKeystorePassword: not-" + secret, "sslKeystorePassword is wrong or missing"},
		{"sslTruststore: " + locked, "sslTruststorePassword is wrong or missing"},
		{"sslTruststore: " + tempFile(t, []byte("\xfe\xed\xfe\xed\x00\x00\x00\x02")), "keytool -importkeystore"},
		{"sslTruststore: " + tempFile(t, nil), "neither PEM nor"},
		{"sslTruststore: " + tempFile(t, encrypted), "has no certificate"},
		{"sslTruststore: " + t.TempDir(), "not a regular file"},
		{"sslTruststore: classpath:ca.p12", "Go has no classpath"},
		{"sslTruststore: https://u:" + secret + "@h.invalid/ca.p12", "fetches nothing"},
		{"sslKeystore: " + tempFile(t, ca.certPEM()), "a certificate and its key"},
		{"sslKeystore: " + tempFile(t, slices.Concat(ca.certPEM(), encrypted)), "PEM key is encrypted"},
		{"sslKeystoreType: PKCS11", "sslKeystoreType: must be one of"},
		{"sslVerificationMode: LAX", "must be one of STRICT"},
		{"sslProtocols: [TLSv1.1]", "must allow TLSv1.2 or TLSv1.3"},
		{"sslCiphers: [TLS_RSA_WITH_RC4_128_SHA]", "has no suite that Go can use"},
	} {
		wantRefusal(t, file+c[0], c[1])
	}
	wantWarning(t, file+"sslVerificationMode: NONE", "accepts any certificate")
	wantWarning(t, file+"sslProtocols: [TLSv1.2, TLSv1]", "TLSv1 is ignored")
	wantWarning(t, file+"sslKeystorePassword: "+secret, "has no effect without sslKeystore")
}
