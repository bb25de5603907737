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

// readStore reads and parses the key store or trust store at location, if that is set.
func readStore[T any](location, password *value, parse func(data []byte, password string) (T, error)) (store T) {
	if !location.isSet() {
		if password.isSet() {
			password.warn("has no effect without %s", location.key)
		}
		return store
	}
	data, err := readStoreFile(location.trimmed())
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
		return nil, errors.New("it is not a regular file") // Reading a pipe could block forever.
	}
	data, err := readFile(path)
	const jksMagic, jceksMagic = "\xfe\xed\xfe\xed", "\xce\xce\xce\xce"
	if bytes.HasPrefix(data, []byte(jksMagic)) || bytes.HasPrefix(data, []byte(jceksMagic)) {
		return nil, errors.New("it is a JKS or JCEKS store; convert it with keytool -importkeystore -deststoretype PKCS12")
	}
	// A byte-order mark would hide a PEM file's first block from the parser.
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// storePath converts a location, which is a path or a file: URL, into a path.
func storePath(location string) (string, error) {
	scheme, _, hasScheme := strings.Cut(location, ":")
	if !hasScheme || filepath.IsAbs(location) {
		return location, nil
	}
	u, err := url.Parse(location)
	isLocal := err == nil && (u.Host == "" || u.Host == "localhost")
	if !isLocal || !strings.EqualFold(scheme, "file") {
		return "", errors.New("it must be a path, or a URL such as file:/etc/redis/ca.pem; Go has no classpath, and fetches nothing")
	}
	path := u.Path
	if u.Opaque != "" { // The URL has the form file:./relative.
		if path, err = url.PathUnescape(u.Opaque); err != nil {
			return "", errors.New("it has a stray %; write it as %25")
		}
	}
	if drive := strings.TrimPrefix(path, "/"); filepath.VolumeName(drive) != "" { // The URL is like file:/C:/dir.
		path = drive
	}
	return path, nil
}

func isPEM(data []byte) bool { return bytes.Contains(data, []byte("-----BEGIN ")) }

func parseTrustStore(data []byte, password string) (*x509.CertPool, error) {
	if isPEM(data) {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM(data) {
			return nil, errors.New("it has no certificate")
		}
		return pool, nil
	}
	certs, err := pkcs12.DecodeTrustStore(data, password)
	if err != nil {
		// The file may be a key store, since one file often serves as both stores.
		_, leaf, chain, errChain := pkcs12.DecodeChain(data, password)
		if errChain != nil {
			return nil, notAStoreError(err)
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
			return nil, notAStoreError(err)
		}
		cert := tls.Certificate{PrivateKey: key, Leaf: leaf, Certificate: [][]byte{leaf.Raw}}
		for _, issuer := range chain {
			cert.Certificate = append(cert.Certificate, issuer.Raw)
		}
		return []tls.Certificate{cert}, nil
	}
	cert, err := tls.X509KeyPair(data, data)
	if err != nil && bytes.Contains(data, []byte("ENCRYPTED")) {
		return nil, errors.New("its PEM key is encrypted; decrypt it, or use PKCS#12")
	} else if err != nil {
		return nil, fmt.Errorf("a PEM key store needs a certificate and its key in one file: %w", err)
	}
	return []tls.Certificate{cert}, nil
}

func notAStoreError(err error) error {
	return fmt.Errorf("it is neither PEM nor a usable PKCS#12 store: %w", err)
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
