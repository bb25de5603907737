package redisson

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

var tlsKeys = strings.Fields(`sslVerificationMode sslEnableEndpointIdentification sslProtocols sslCiphers
	sslTruststore sslTruststorePassword sslKeystore sslKeystorePassword sslKeystoreType`)

// readTLS returns the TLS settings. If the addresses do not use TLS, it warns of any ssl keys and
// returns nil.
func readTLS(s scope, enabled bool) *tls.Config {
	if !enabled {
		for _, key := range tlsKeys {
			for _, v := range s.both(key) {
				if v.isSet() {
					v.warn("has no effect: only a rediss:// or valkeys:// address is encrypted")
				}
			}
		}
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13}
	// The type is only validated. The content decides, because Java's JKS type also reads PKCS#12.
	s.get("sslKeystoreType").oneOf("PKCS12", "PEM", "JKS")
	config.RootCAs = readStore(s.get("sslTruststore"), s.get("sslTruststorePassword"), parseTrustStore)
	config.Certificates = readStore(s.get("sslKeystore"), s.get("sslKeystorePassword"), parseKeyStore)
	readProtocols(s.get("sslProtocols"), config)
	suites := readCiphers(s.get("sslCiphers"), config)

	mode := readVerificationMode(s)
	config.InsecureSkipVerify = mode != "STRICT"
	config.VerifyConnection = func(state tls.ConnectionState) error {
		// Go always offers every TLS 1.3 suite, so the choice is checked afterwards.
		if suites != nil && !slices.Contains(suites, state.CipherSuite) {
			return fmt.Errorf("redisson: the server chose %s, which is not in sslCiphers", tls.CipherSuiteName(state.CipherSuite))
		}
		if mode == "CA_ONLY" {
			return verifyChain(state.PeerCertificates, config.RootCAs)
		}
		return nil
	}
	return config
}

func readVerificationMode(s scope) string {
	isStrict := func(v *value) bool { return v.verificationMode() == "STRICT" }
	v := firstNonDefault(verificationKey(s.top), verificationKey(s.mode), isStrict)
	mode := v.verificationMode()
	if mode == "NONE" {
		v.warn("NONE accepts any certificate, so anyone on the network can pose as Redis")
	} else if mode == "CA_ONLY" && v.key != "sslVerificationMode" {
		v.warn("false skips the check of the host name, not that of the certificate; sslVerificationMode: NONE skips both")
	}
	return mode
}

// verificationKey returns whichever of a section's two verification keys counts. In Java both set
// the same field, so the later one wins.
func verificationKey(section *value) *value {
	mode := section.get("sslVerificationMode")
	older := section.get("sslEnableEndpointIdentification")
	switch {
	case mode.isSet() && older.flag(true) == (mode.verificationMode() == "STRICT"):
		return mode // The keys agree, as in toYAML's output, and this one is more precise.
	case older.position > mode.position:
		return overriding(older, mode)
	default:
		return overriding(mode, older)
	}
}

func (v *value) verificationMode() string {
	if v.key == "sslVerificationMode" {
		return v.oneOf("STRICT", "CA_ONLY", "NONE")
	}
	if v.flag(true) {
		return "STRICT"
	}
	// Redisson 4.7 reads false as NONE. But the key's name refers only to the host name check, and
	// if the stricter reading is wrong, it fails visibly.
	return "CA_ONLY"
}

// verifyChain checks who signed the server's certificate, but not the host that it names.
func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("redisson: the server sent no certificate")
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: poolOf(chain[1:])})
	return err
}

func readProtocols(v *value, config *tls.Config) {
	var versions []uint16
	for _, item := range v.list() {
		switch name := item.oneOf("TLS", "TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1", "SSLv3", "SSLv2Hello"); name {
		case "TLS":
			versions = append(versions, tls.VersionTLS12, tls.VersionTLS13)
		case "TLSv1.3":
			versions = append(versions, tls.VersionTLS13)
		case "TLSv1.2":
			versions = append(versions, tls.VersionTLS12)
		default:
			item.warn("%s is ignored: nothing older than TLSv1.2 is used", name)
		}
	}
	if len(versions) > 0 {
		config.MinVersion = slices.Min(versions)
		config.MaxVersion = slices.Max(versions)
	} else if v.isSet() {
		v.fail("must allow TLSv1.2 or TLSv1.3")
	}
}

// readCiphers returns the suites that v allows, or nil to allow any. It also narrows the TLS
// versions in config to those that have an allowed suite.
func readCiphers(v *value, config *tls.Config) []uint16 {
	if !v.isSet() {
		return nil
	}
	known := tls.CipherSuites()
	var suites, versions []uint16
	for _, item := range v.list() {
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool { return s.Name == item.trimmed() })
		if i < 0 {
			item.warn("a suite that Go lacks, or holds insecure, is ignored")
			continue
		}
		if version := slices.Max(known[i].SupportedVersions); config.MinVersion <= version && version <= config.MaxVersion {
			suites = append(suites, known[i].ID)
			versions = append(versions, version)
		}
	}
	if len(suites) == 0 {
		v.fail("has no suite that Go can use with the allowed protocols; names look like TLS_AES_128_GCM_SHA256")
		return nil
	}
	config.CipherSuites = suites
	config.MinVersion = slices.Min(versions)
	config.MaxVersion = slices.Max(versions)
	return suites
}
