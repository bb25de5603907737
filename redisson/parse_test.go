package redisson

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/corral/corral/codec"
	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
)

// settings returns the effective settings of a file as one line.
func settings(t *testing.T, text string) string {
	t.Helper()
	c, d := mustParse(t, text), deploymentOf(t, text)
	o := d.options
	return fmt.Sprintf("%v auth=%s:%s/%s:%s name=%s resp=%d dial=%v io=%v/%v idle=%v "+
		"retry=%d,%v-%v redial=%v pool=%d,%d replicas=%t,%t scan=%v lock=%v,%v,%v",
		c, o.Username, o.Password, o.SentinelUsername, o.SentinelPassword, o.ClientName, o.Protocol,
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.ConnMaxIdleTime, o.MaxRetries, o.MinRetryBackoff, o.MaxRetryBackoff,
		o.DialerRetryTimeout, o.PoolSize, o.MinIdleConns, o.ReadOnly, o.RouteRandomly, d.scanInterval,
		c.LockOptions().Lease, c.LockOptions().Timeout, c.LockOptions().ReplicaWait)
}

var fixtures = map[string]string{
	"cluster.yml": "clusterServersConfig shard-a.invalid:7101,shard-b.invalid:7102,shard-c.invalid:7103 database=0 tls=false " +
		"auth=:/: name= resp=2 dial=8s io=6s/6s idle=45s retry=5,200ms-200ms " +
		"redial=100ms pool=40,2 replicas=true,false scan=2.5s lock=30s,6s,1s",
	"dump.yml": "clusterServersConfig shard-a.invalid:7101,shard-b.invalid:7102 database=0 tls=true " +
		"auth=:0042/: name= resp=2 dial=10s io=3s/3s idle=10s retry=4,100ms-100ms " +
		"redial=100ms pool=64,24 replicas=true,false scan=5s lock=30s,3s,1s",
	"sentinel.yml": "sentinelServersConfig watch-a.invalid:26401,watch-b.invalid:26402 database=3 tls=false masterName=orders-primary " +
		"auth=orders:007123/:look out name= resp=3 dial=10s io=3s/3s idle=10s retry=4,250ms-1m0s " +
		"redial=300ms pool=64,0 replicas=false,false scan=0s lock=12s,3s,400ms",
	"single.json": "singleServerConfig store.invalid:6401 database=7 tls=false " +
		"auth=:café/42/: name=billing resp=2 dial=10s io=1.2s/1.2s idle=10s retry=-1,1s-2s " +
		"redial=100ms pool=12,3 replicas=false,false scan=0s lock=30s,1.2s,-1ns",
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	number := regexp.MustCompile(`(?m): (\d+)(,?)$`)
	forms := map[string]func(string) string{
		"clean":            func(s string) string { return s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"byte-order mark":  func(s string) string { return "\ufeff" + s },
		"no final newline": strings.TrimSpace,
		"comments":         func(s string) string { return "# 集群配置 настройки ${UNSET_IN_A_COMMENT}\n" + s },
		"a GBK comment":    func(s string) string { return "# \xbc\xaf\xc8\xba\n" + s },
		"document markers": func(s string) string { return "---\n" + s + "...\n---\n" },
		"quoted numbers":   func(s string) string { return number.ReplaceAllString(s, `: "$1"$2`) },
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	}
	for name, want := range fixtures {
		for form, save := range forms {
			t.Run(name+"/"+form, func(t *testing.T) {
				redistest.Equal(t, "settings", settings(t, save(fixture(t, name))), want)
			})
		}
	}
}

func TestJSONThatIsNotYAML(t *testing.T) {
	text := "\t{\n\t\"singleServerConfig\":{\"address\":\"redis:\\/\\/h.invalid:1\",\"password\":\"\\ud83d\\ude00\\t\"}\n}"
	redistest.Equal(t, "is JSON", json.Valid([]byte(text)), true)
	redistest.Equal(t, "password", deploymentOf(t, text).options.Password, "😀\t")
}

func TestSettings(t *testing.T) {
	const nodes = "clusterServersConfig:\n  nodeAddresses: [redis://h.invalid:1]\n"
	at := func(address string) string { return "singleServerConfig: {password: key, address: '" + address + "'}" }
	for _, c := range [][2]string{
		{at("redis://u:p%40ss@h:1"), "auth=u:p@ss/"},
		{at("redis://lone@h:1"), "auth=:lone/"},
		{at("redis://:a/b#c@d?+@h:1"), "auth=:a/b#c@d?+/"},
		{at("redis://u:@h:1"), "auth=u:key/"},
		{at("valkeys://[::1]:1"), "[::1]:1 database=0 tls=true"},
		{at("redis://h_1:1/5"), "h_1:1 database=0"},
		{at("valkey+uds:///run/r.sock"), " /run/r.sock "},
		{oneServer + "  password: 1e3", "auth=:1e3/"},
		{oneServer + "  password: true", "auth=:true/"},
		{oneServer + "  password: 'null'", "auth=:null/"},
		{oneServer + "  password: !!str 12", "auth=:12/"},
		{oneServer + "  password: ' a '", "auth=: a /"},
		{oneServer + "  password: mode\npassword: top", "auth=:top/"},
		{oneServer + "  password: mode\npassword: null", "auth=:mode/"},
		{oneServer + "  timeout: 1\n  timeout: 2_000", "io=2s/2s"},
		{oneServer + "  database: 7.0", "database=7 "},
		{oneServer + "  retryInterval: 0", "retry=4,-1ns--1ns"},
		{oneServer + "  retryDelay: {class: org.redisson.config.ConstantDelay, delay: PT2M3.5S}", "retry=4,2m3.5s-2m3.5s"},
		{"base: &b {timeout: 7, database: 1}\n" + oneServer + "  <<: *b\n  database: 2",
			"database=2 tls=false auth=:/: name= resp=2 dial=10s io=7ms"},
		{nodes, "replicas=true,false scan=5s"},
		{nodes + "  readMode: master", "replicas=false,false"},
		{nodes + "  readMode: MASTER_SLAVE", "replicas=true,true"},
		{nodes + "singleServerConfig: null", "clusterServersConfig"},
		{nodes + oneServer, "singleServerConfig"},
		{oneServer + "masterSlaveServersConfig: {masterAddress: 'redis://m:1', slaveAddresses: ['redis://s:1']}",
			"masterSlaveServersConfig m:1 database"},
		{"clusterServersConfig: {nodeAddresses: ['redis://a:1', 'redis://:p@b:1', 'redis://c:1']}", "auth=:p/"},
		{"sentinelServersConfig: {masterName: m, password: data, sentinelAddresses: 'redis://u:watch@h:1'}", "auth=:data/u:watch "},
	} {
		if got := settings(t, c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("%s\ngives %s\nwant %s", c[0], got, c[1])
		}
	}
}

func TestDelaysWithoutTheirFields(t *testing.T) {
	for _, c := range [][3]string{
		{"ConstantDelay", "", "100ms-100ms"},
		{"ConstantDelay", `"delay": null`, "100ms-100ms"},
		{"EqualJitterDelay", "", "100ms-1s"},
		{"FullJitterDelay", "", "100ms-1s"},
		{"DecorrelatedJitterDelay", "", "100ms-1s"},
		{"EqualJitterDelay", `"baseDelay": "PT0.3S"`, "300ms-1s"},
		{"EqualJitterDelay", `"baseDelay": "PT3S"`, "1s-1s"},
		{"FullJitterDelay", `"maxDelay": "PT4S"`, "100ms-4s"},
		{"DecorrelatedJitterDelay", `"minDelay": "PT0.2S"`, "200ms-1s"},
	} {
		class := "org.redisson.config." + c[0]
		for _, delay := range []string{
			"!<" + class + "> {" + c[1] + "}",
			strings.TrimSuffix(`{"class": "`+class+`", `+c[1], ", ") + "}",
		} {
			text := `{"singleServerConfig": {"class": "org.redisson.config.SingleServerConfig", "address": "redis://h.invalid:1", ` +
				`"retryDelay": ` + delay + `, "reconnectionDelay": ` + delay + "}}"
			o := deploymentOf(t, text).options
			redistest.Equal(t, delay, fmt.Sprintf("%v-%v", o.MinRetryBackoff, o.MaxRetryBackoff), c[2])
			redistest.Equal(t, "redial", o.DialerRetryTimeout, o.MinRetryBackoff)
			redistest.Equal(t, "warnings", len(mustParse(t, text).Warnings()), 0)
		}
	}
}

func TestADumpHasNoUnknownKey(t *testing.T) {
	for _, warning := range mustParse(t, fixture(t, "dump.yml")).Warnings() {
		if !strings.HasSuffix(warning, "has no effect in Go") && !strings.Contains(warning, "keepAlive: is ignored") {
			t.Error(warning)
		}
	}
}

func TestTCPSettings(t *testing.T) {
	d := deploymentOf(t, oneServer+"  tcpNoDelay: no\n  tcpKeepAliveCount: 4\ntcpKeepAliveIdle: 20\ntcpKeepAliveInterval: 5").dialer
	redistest.Equal(t, "no delay", d.noDelay, false)
	redistest.Equal(t, "keep-alive", d.KeepAliveConfig,
		net.KeepAliveConfig{Enable: true, Idle: 20 * time.Second, Interval: 5 * time.Second, Count: 4})
	d = deploymentOf(t, oneServer+"  keepAlive: false").dialer
	redistest.Equal(t, "keep-alive is off", !d.KeepAliveConfig.Enable && d.KeepAlive < 0, true)
}

func TestCodecs(t *testing.T) {
	standard := codec.Snappy(codec.Msgpack())
	for text, want := range map[string]codec.Codec{
		"null":                                           standard,
		"!<org.redisson.codec.SnappyCodec> {}":           standard,
		"!<org.redisson.codec.SnappyCodecV2> {}":         standard,
		"!<org.redisson.codec.Kryo5Codec> {}":            standard,
		"!<com.example.StringCodec> {}":                  standard,
		"!<org.redisson.codec.MsgPackJacksonCodec>":      codec.Msgpack(),
		"!!org.redisson.codec.JsonJacksonCodec {}":       codec.JSON(),
		"org.redisson.codec.TypedJsonJacksonCodec":       codec.JSON(),
		"{class: org.redisson.client.codec.StringCodec}": codec.Raw(),
	} {
		redistest.Equal(t, text, mustParse(t, oneServer+"codec: "+text).Codec(), want)
	}
}

func TestLockOptionsDefaultToRedissons(t *testing.T) {
	want := lock.Options{Lease: 30 * time.Second, Timeout: 3 * time.Second, ReplicaWait: time.Second}
	redistest.Equal(t, "options", mustParse(t, oneServer).LockOptions(), want)
}

func TestWarnings(t *testing.T) {
	for _, c := range [][2]string{
		{oneServer + "  colour: red", "line 3: singleServerConfig.colour: is unknown"},
		{oneServer + "  Password: " + secret, "did you mean password?"},
		{oneServer + "lock-watchdog-timeout: 5", "did you mean lockWatchdogTimeout?"},
		{oneServer + "  masterName: m", "masterName: is unknown here"},
		{oneServer + "threads: 0", "line 3: threads: has no effect"},
		{oneServer + "codec: !<org.redisson.codec.LZ4Codec> {}", "line 3: codec: Go has no such codec"},
		{oneServer + "codec: !<org.redisson.codec.SnappyCodec> {inner: x}", "codec.inner: is unknown"},
		{oneServer + "  timeout: 0", "timeout: 0 has no effect"},
		{oneServer + "  timeout: 1\n  timeout: 2", "line 3: singleServerConfig.timeout: is ignored, as line 4"},
		{oneServer + "  password: " + secret + "\npassword: b", "line 3: singleServerConfig.password: is ignored, as password on line 4"},
		{oneServer + "  sslTruststore: ca.pem", "sslTruststore: has no effect: only a rediss://"},
		{oneServer + "  retryDelay: !<com.example.Delay> {}", "retryDelay: has no effect"},
		{oneServer + "clusterServersConfig: {a: b}", "line 3: clusterServersConfig: is ignored"},
		{"singleServerConfig: {address: 'redis://h:1/2'}", "address: its path is ignored"},
		{"singleServerConfig: {address: 'redis://h:1', password: a," + secret + "}", "has an unknown key with no value"},
		{"singleServerConfig: {address: 'redis://h:1', password:" + secret + "}", "has an unknown key with no value"},
		{oneServer + "  password=" + secret + ": x", "password…: is unknown"},
		{"replicatedServersConfig: {nodeAddresses: 'redis://h:1', readMode: SLAVE}", "readMode: has no effect"},
		{"masterSlaveServersConfig: {masterAddress: 'redis://h:1', slaveAddresses: 'redis://h:2'}", "slaveAddresses: has no effect"},
	} {
		wantWarning(t, c[0], c[1])
	}
}

func TestWarningsNameExactlyTheNoEffectKeys(t *testing.T) {
	for name, want := range map[string]string{
		"sentinel.yml": "",
		"single.json":  "dnsMonitoring useLinuxNativeEpoll",
		"cluster.yml": "pingTimeout reconnectionTimeout failedAttempts subscriptionMode loadBalancer slaveConnectionPoolSize " +
			"slaveConnectionMinimumIdleSize subscriptionsPerConnection subscriptionConnectionPoolSize " +
			"subscriptionConnectionMinimumIdleSize threads nettyThreads",
	} {
		var keys []string
		for _, warning := range mustParse(t, fixture(t, name)).Warnings() {
			warning = strings.TrimSuffix(warning, ": has no effect in Go")
			keys = append(keys, warning[strings.LastIndexAny(warning, ". ")+1:])
		}
		redistest.Equal(t, name, strings.Join(keys, " "), want)
	}
}

func TestRedissonsOwnMappersAreHarmless(t *testing.T) {
	c := mustParse(t, "clusterServersConfig:\n  nodeAddresses: redis://h.invalid:1\n"+
		"  nameMapper: !<org.redisson.api.DefaultNameMapper> {}\n  natMapper: !<org.redisson.api.DefaultNatMapper> {}\n"+
		"commandMapper: !<org.redisson.config.DefaultCommandMapper> {}\ncredentialsResolver: null\nexecutor: null")
	redistest.Equal(t, "warnings", len(c.Warnings()), 0)
}

func TestTheManualListsEveryNoEffectKey(t *testing.T) {
	manual, err := os.ReadFile("../docs/redisson.md")
	redistest.Must(t, err)
	for _, key := range slices.Concat(noEffectTopKeys, noEffectModeKeys, tlsKeys) {
		if !strings.Contains(string(manual), "`"+key+"`") {
			t.Errorf("docs/redisson.md lacks %s", key)
		}
	}
}

func TestLoad(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "absent.yml"))
	redistest.Equal(t, "matches fs.ErrNotExist", errors.Is(err, fs.ErrNotExist), true)

	path := tempFile(t, []byte(oneServer+"  timeout: soon"))
	_, err = Load(path)
	wantError(t, err, path+": line 3: singleServerConfig.timeout")

	_, err = Load(tempFile(t, make([]byte, maxFileBytes+1)))
	wantError(t, err, "limit of 1 MiB")

	_, err = new(Config).NewRedis()
	wantError(t, err, "did not come from Parse")
}
