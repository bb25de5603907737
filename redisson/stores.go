package redisson

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"software.sslmate.com/src/go-pkcs12"
)

// readStore parses the key store or trust store at location, if there is one.
func readStore[T any](location, password *value, parse func(data []byte, password string) (T, error)) (store T) {
	if !location.isSet() {
		if password.isSet() {
			password.warn("has no effect without %s", location.key)
		}
		return store
	}
	data, err := readStoreFile(location.word())
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("%w (a relative path starts at the working directory)", pathErr.Err)
	}
	if err == nil {
		store, err = parse(data, password.verbatim())
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		location.fail("cannot be read: %s is wrong or missing", password.key)
	} else if err != nil {
		location.fail("cannot be read: %v", err)
	}
	return store
}

func readStoreFile(location string) ([]byte, error) {
	path, err := storePath(location)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file") // a pipe would block for ever
	}
	data, err := readFile(path)
	if bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")) || bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")) {
		return nil, errors.New("it is a JKS or JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12")
	}
	return data, err
}

// storePath turns a path or a file: URL into a path.
func storePath(location string) (string, error) {
	scheme, _, hasScheme := strings.Cut(location, ":")
	if !hasScheme || filepath.IsAbs(location) {
		return location, nil
	}
	u, err := url.Parse(location)
	if !strings.EqualFold(scheme, "file") || err != nil || u.Host != "" && u.Host != "localhost" {
		return "", errors.New("it must be a path, or a URL such as file:/etc/redis/ca.pem; Go has no classpath, and fetches nothing")
	}
	path := u.Path
	if u.Opaque != "" { // file:./relative
		if path, err = url.PathUnescape(u.Opaque); err != nil {
			return "", errors.New("it has a stray %; write it as %25")
		}
	}
	if drive := strings.TrimPrefix(path, "/"); filepath.VolumeName(drive) != "" { // file:/C:/dir
		path = drive
	}
	return path, nil
}

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

// pemText drops the byte-order mark that hides a PEM file's first block.
func pemText(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

func parseTrustStore(data []byte, password string) (*x509.CertPool, error) {
	if isPEM(data) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(pemText(data)) {
			return nil, errors.New("it has no certificate")
		}
		return pool, nil
	}
	certs, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		// One file often serves as both stores.
		_, leaf, chain, errChain := pkcs12.DecodeChain(data, password)
		if errChain != nil {
			return nil, notAStore(err)
		}
		certs = append(chain, leaf)
	}
	if len(certs) == 0 {
		return nil, errors.New("it has no certificate")
	}
	return poolOf(certs), nil
}

func parseKeyStore(data []byte, password string) ([]tls.Certificate, error) {
	if !isPEM(data) {
		key, leaf, chain, err := pkcs12.DecodeChain(data, password)
		if err != nil {
			return nil, notAStore(err)
		}
		cert := tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: [][]byte{leaf.Raw}}
		for _, issuer := range chain {
			cert.Certificate = append(cert.Certificate, issuer.Raw)
		}
		return []tls.Certificate{cert}, nil
	}
	cert, err := tls.X509KeyPair(pemText(data), pemText(data))
	if err != nil && bytes.Contains(data, []byte("ENCRYPTED")) {
		return nil, errors.New("its PEM key is encrypted; decrypt it, or use PKCS#12")
	} else if err != nil {
		return nil, fmt.Errorf("a PEM key store needs a certificate and its key in one file: %w", err)
	}
	return []tls.Certificate{cert}, nil
}

func notAStore(err error) error {
	return fmt.Errorf("it is neither PEM nor a usable PKCS#12 store: %w", err)
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
