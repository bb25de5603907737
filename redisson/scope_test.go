package redisson

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func inBothPlaces(top, section string) string {
	return fmt.Sprintf("singleServerConfig: {address: 'rediss://h.invalid:1', %s}\n%s", section, top)
}

func TestJavaCodeIsRefusedInEitherPlace(t *testing.T) {
	for key, harmless := range map[string]string{
		"nameMapper":             "!<org.redisson.config.DefaultNameMapper> {}",
		"commandMapper":          "{class: org.redisson.config.DefaultCommandMapper}",
		"credentialsResolver":    "!<org.redisson.client.DefaultCredentialsResolver> {}",
		"sslTrustManagerFactory": "null",
		"sslKeyManagerFactory":   "null",
	} {
		harmless = key + ": " + harmless
		for _, custom := range []string{
			"!<com.example.Own> {}", "{class: com.example.Own}", "!<org.redisson.config.PrefixNameMapper> {prefix: a}",
		} {
			custom = key + ": " + custom
			wantRefusal(t, inBothPlaces(harmless, custom), "line 1: singleServerConfig."+key+": is Java code")
			wantRefusal(t, inBothPlaces(custom, harmless), "line 2: "+key+": is Java code")
		}
		redistest.Equal(t, key+" warnings", len(mustParse(t, inBothPlaces(harmless, harmless)).Warnings()), 0)
	}
}

func TestWhichPlaceWins(t *testing.T) {
	const mode, older = "sslVerificationMode: ", "sslEnableEndpointIdentification: "
	for _, c := range [][3]string{ // Each case is the top level, the section and the result.
		{"username: top", "username: own", "auth=top:;"},
		{"password: top", "username: own, password: own", "auth=own:top;"},
		{"sslProtocols: [TLSv1.3]", "sslProtocols: [TLSv1.2]", "tls=304;"},
		{"sslCiphers: [TLS_AES_128_GCM_SHA256]", "sslCiphers: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]", "tls=304;"},

		{mode + "STRICT", mode + "NONE", "verify=NONE"},
		{mode + "STRICT", mode + "CA_ONLY", "verify=CA_ONLY"},
		{mode + "CA_ONLY", mode + "NONE", "verify=CA_ONLY"},
		{mode + "NONE", mode + "STRICT", "verify=NONE"},
		{mode + "STRICT", older + "false", "verify=CA_ONLY"},
		{mode + "NONE", older + "true", "verify=NONE"},
		{"", mode + "NONE, " + older + "true", "verify=STRICT"},
		{"", older + "true, " + mode + "NONE", "verify=NONE"},
		{"", mode + "NONE, " + older + "false", "verify=NONE"},
		{"", mode + "STRICT, " + older + "false", "verify=CA_ONLY"},
		{"", older + "false, " + mode + "STRICT", "verify=STRICT"},

		{"tcpNoDelay: true", "tcpNoDelay: false", "noDelay=false"},
		{"tcpNoDelay: false", "tcpNoDelay: true", "noDelay=false"},
		{"tcpKeepAlive: false", "keepAlive: true", "alive={true"},
		{"tcpKeepAlive: true", "keepAlive: false", "alive={true"},
		{"tcpKeepAlive: false", "keepAlive: false", "alive={false"},
		{"tcpKeepAlive: false", "", "alive={false"},
		{"tcpKeepAliveIdle: 1", "tcpKeepAliveIdle: 2", "{true 2s 0s 0}"},
		{"tcpKeepAliveIdle: 1", "tcpKeepAliveIdle: 0", "{true 1s 0s 0}"},
		{"tcpKeepAliveInterval: 1", "tcpKeepAliveInterval: 2", "{true 0s 2s 0}"},
		{"tcpKeepAliveCount: 1", "tcpKeepAliveCount: 2", "{true 0s 0s 2}"},
		{"tcpKeepAliveCount: 0", "tcpKeepAliveCount: 2", "{true 0s 0s 2}"},
	} {
		text := inBothPlaces(c[0], c[1])
		d := deploymentOf(t, text)
		top := readDocument([]byte(text), new(report))
		verify := readVerificationMode(scope{top, top.get(string(single))})
		redistest.Equal(t, "skips Go's check", d.dialer.tls.InsecureSkipVerify, verify != "STRICT")
		got := fmt.Sprintf("auth=%s:%s; tls=%x; verify=%s noDelay=%t alive=%v", d.options.Username, d.options.Password,
			d.dialer.tls.MinVersion, verify, d.dialer.noDelay, d.dialer.KeepAliveConfig)
		if !strings.Contains(got, c[2]) {
			t.Errorf("%s\ngives %s\nwant %s", text, got, c[2])
		}
	}
	weakened := inBothPlaces(mode+"STRICT", mode+"NONE")
	wantWarning(t, weakened, "line 2: sslVerificationMode: is ignored, as singleServerConfig.sslVerificationMode on line 1")
	wantWarning(t, weakened, "accepts any certificate")
	wantRefusal(t, inBothPlaces("sslTruststore: /absent/top", "sslTruststore: /absent/own"), "line 2: sslTruststore: cannot be read")
	wantRefusal(t, inBothPlaces("sslKeystore: /absent/top", "sslKeystore: /absent/own"), "line 2: sslKeystore: cannot be read")
}
