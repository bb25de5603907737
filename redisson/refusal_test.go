package redisson

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestRefusals(t *testing.T) {
	const nodes = "clusterServersConfig:\n  nodeAddresses:\n    - redis://:a@h.invalid:1\n"
	at := func(address string) string { return "singleServerConfig:\n  address: " + address }
	for _, c := range [][2]string{
		{"", "line 1: no mode"},
		{"threads: 4", "no mode"},
		{"- a", "must hold keys and values"},
		{"singleServerConfig:\naddress: redis://h:1", "line 1: singleServerConfig: is empty; indent"},
		{"singleServerConfig:\n  timeout: 1", "line 1: singleServerConfig.address: is missing"},
		{"singleServerConfig:\n  password:" + secret, "line 1: singleServerConfig: must hold keys"},
		{oneServer + "---\n" + oneServer, "line 3: a second YAML document"},
		{"```yaml\n" + oneServer + "```", "line 1 is a Markdown fence"},
		{oneServer + "\ttimeout: 1", "line 3 is indented with a tab"},
		{oneServer + "  timeout:\u00a01\n  database: 1", "line 3 has a no-break or full-width space"},
		{oneServer + "\u00a0\u00a0password: " + secret, "line 3: has a no-break or full-width space"},
		{"{\n// the servers\n\"singleServerConfig\": {}}", "line 2 has a Java comment"},

		{at(secret + "@h:1"), "line 2: singleServerConfig.address: must start with redis://"},
		{at("redis://:" + secret + "@h"), "line 2: singleServerConfig.address: must have a host and a port"},
		{at("redis://user:" + secret), "must have a port"},
		{at("redis://:1"), "must have a host"},
		{at("redis://h:65536"), "must have a port"},
		{at("redis://h:1?password=" + secret), "cannot take ?options"},
		{at("redis://:" + secret + "%@h:1"), "stray %"},
		{at("redis://h:1\n    password:" + secret), "must have a host and a port"},
		{at("redis://h:1,redis://h:2"), "more than one address"},
		{at("['redis://h:1', 'redis://h:2']"), "takes one address"},
		{at("redis+uds://"), "lacks the path"},
		{nodes + "    - redis+uds:///s", "line 4: clusterServersConfig.nodeAddresses: a Unix socket needs"},
		{nodes + "    - rediss://h:2", "line 4: clusterServersConfig.nodeAddresses: mixes"},
		{nodes + "    - redis://:" + secret + "@h:2", "different users or passwords"},
		{nodes + "    -\n", "line 4: clusterServersConfig.nodeAddresses: is missing"},
		{nodes + "  database: 1", "line 4: clusterServersConfig.database: must be 0"},
		{nodes + "  readMode: NEAREST", "must be one of SLAVE, MASTER, MASTER_SLAVE"},
		{nodes + "  natMap:\n    a:1: b", "line 5: clusterServersConfig.natMap: each side must have a host and a port"},
		{nodes + "  natMapper: !<com.example.Nat> {}", "natMapper: is Java code"},
		{"sentinelServersConfig: {sentinelAddresses: 'redis://h:1'}", "masterName: is missing"},
		{"masterSlaveServersConfig: {masterAddress: 'redis://h:1', slaveAddresses: [h]}", "slaveAddresses: must start with"},

		{oneServer + "  timeout: 3s", "line 3: singleServerConfig.timeout: must be a whole number"},
		{oneServer + "  timeout: 99999999999999", "must be a whole number"},
		{oneServer + "  database: 1.5", "must be a whole number"},
		{oneServer + "  database: -1", "must be a whole number"},
		{oneServer + "  database: " + secret, "must be a whole number"},
		{oneServer + "  tcpNoDelay: maybe", "must be true or false"},
		{oneServer + "  clientName: two words", "clientName: must be ASCII with no spaces"},
		{oneServer + "  connectionPoolSize: 0", "must be at least 1"},
		{oneServer + "  connectionPoolSize: 2000000000", "above the limit of 100000"},
		{oneServer + "  connectionPoolSize: 2\n  connectionMinimumIdleSize: 3", "less than connectionMinimumIdleSize"},
		{oneServer + "  retryDelay: !<org.redisson.config.ConstantDelay> PT5S", "retryDelay: must hold keys"},
		{oneServer + "  retryDelay: !<org.redisson.config.ConstantDelay> {delay: 5s}", "retryDelay.delay: must be an ISO 8601"},

		{oneServer + "  nameMapper: !<com.example.DefaultNameMapper> {}", "line 3: singleServerConfig.nameMapper: is Java code"},
		{oneServer + "nameMapper: {class: com.example.Prefix}", "line 3: nameMapper: is Java code"},
		{oneServer + "commandMapper: !<com.example.Renamer> {}", "commandMapper: is Java code"},
		{oneServer + "credentialsResolver: !<com.example.Vault> {}", "credentialsResolver: is Java code"},
		{oneServer + "sslTrustManagerFactory: x", "sslTrustManagerFactory: is Java code"},

		{oneServer + "  password: *" + secret, "line 3: an alias has no anchor"},
		{oneServer + "  password: &" + secret, "line 3: singleServerConfig.password: put a value"},
		{oneServer + "  password: !" + secret, "password: put a value"},
		{oneServer + "  password: !" + secret + " tail", "password: must be a single value"},
		{oneServer + "  password: {" + secret + "}", "password: must be a single value"},
		{oneServer + "  password: {{" + secret + "}}", "has a key that is not text"},
		{oneServer + "  password: @" + secret, "not valid YAML or JSON: line 3"},
		{oneServer + `  password: "` + secret + `""`, "not valid YAML or JSON: line 3"},
		{oneServer + "  password: caf\xe9" + secret, "line 3: singleServerConfig.password: is not UTF-8"},
	} {
		t.Run(c[1], func(t *testing.T) { wantRefusal(t, c[0], c[1]) })
	}
}

func TestLimits(t *testing.T) {
	padded := oneServer + "#" + strings.Repeat("x", maxFileBytes-len(oneServer)-1)
	mustParse(t, padded)
	wantRefusal(t, padded+"x", "limit of 1 MiB")

	for _, level := range []string{"a%d: &a%[1]d [%s]\n", "a%d: &a%[1]d {<<: [%s]}\n"} {
		bomb := oneServer + "a0: &a0 {k: v}\n"
		for i := 1; i < 12; i++ {
			bomb += fmt.Sprintf(level, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
		}
		wantRefusal(t, bomb, "limit of 4 MiB")
	}
	wantRefusal(t, oneServer+"a: &a [*a]", "alias of itself")
	wantRefusal(t, oneServer+"a: "+strings.Repeat("[", 40)+strings.Repeat("]", 40), "deeper than the limit of 32")

	t.Setenv("LARGE", strings.Repeat("x", 100_000))
	wantRefusal(t, oneServer+"a: "+strings.Repeat("${LARGE}", 1000), "limit of 4 MiB")
}

func TestVariables(t *testing.T) {
	t.Setenv("SET", "given")
	t.Setenv("EMPTY", "")
	t.Setenv("dotted.name", "dots")
	for text, want := range map[string]string{
		"${SET}":                    "given",
		"${SET:-other}":             "given",
		"${SET:other}":              "given",
		"'a${SET}b${dotted.name}'":  "agivenbdots",
		"${EMPTY:-other}":           "",
		"${UNSET:-a:b}":             "a:b",
		"${UNSET:a$b$}":             "a$b$",
		`"${UNSET:}"`:               "",
		"${UNSET:-}":                "",
		`${UNSET:-""}`:              "",
		"${UNSET:-null}":            "",
		"${UNSET:-${SET}}":          "given",
		"${SET:-${UNSET}}":          "given",
		"${UNSET:${ALSO_UNSET:x}}":  "x",
		"pa$$word${":                "pa$$word${",
		"plain # was ${UNSET} once": "plain",
	} {
		redistest.Equal(t, text, deploymentOf(t, oneServer+"  password: "+text).options.Password, want)
	}
	wantRefusal(t, oneServer+"  password: ${UNSET}", "line 3: singleServerConfig.password: the variable UNSET is not set")
	wantRefusal(t, oneServer+"  password: a${"+secret+"}b", "variable is not set")
	wantRefusal(t, oneServer+"threads: ${UNSET}", "line 3: threads: the variable UNSET")
	wantRefusal(t, oneServer+"  ${SET}: 1", "line 3: singleServerConfig: a variable cannot stand for a key")
}

func TestVariablesInFlowStyleTagsAndNATKeys(t *testing.T) {
	t.Setenv("NODE", "redis://a.invalid:1")
	t.Setenv("INNER", "b.invalid:2")
	t.Setenv("MILLIS", "250\n")
	t.Setenv("CODEC", "org.redisson.codec.JsonJacksonCodec")
	text := "clusterServersConfig: {nodeAddresses: [${NODE}, ${UNSET:-redis://c.invalid:3}], timeout: ${MILLIS}, " +
		"natMap: {${INNER}: d.invalid:4}}\ncodec: !<${CODEC}> {}"
	d := deploymentOf(t, text)
	redistest.Equal(t, "settings", fmt.Sprint(d.options.Addrs, d.options.ReadTimeout, d.dialer.nat),
		"[a.invalid:1 c.invalid:3] 250ms map[b.invalid:2:d.invalid:4]")
	redistest.Equal(t, "warnings", len(mustParse(t, text).Warnings()), 0)
}

func TestAVariableIsText(t *testing.T) {
	for _, value := range []string{
		"x\n  database: 9", `x", "database": "9`, "x', database: '9", "a #b", "null", "~", "*a", "&a", "!a", "[a]", "{a: b}",
		"${VALUE}", `back\slash\n`, " spaces ", "x\n---\ny", "\xff",
	} {
		t.Setenv("VALUE", value)
		for _, text := range []string{
			oneServer + "  password: ${VALUE}\n",
			"singleServerConfig: {address: 'redis://h:1', password: '${VALUE}'}",
			`{"singleServerConfig": {"address": "redis://h:1", "password": "${VALUE}"}}`,
		} {
			o := deploymentOf(t, text).options
			redistest.Equal(t, "password", o.Password, value)
			redistest.Equal(t, "database", o.DB, 0)
		}
		wantRefusal(t, oneServer+"  password: ${VALUE}\n  timeout: x", "line 4:")
	}
}

func TestAConfigPrintsNoPassword(t *testing.T) {
	c := mustParse(t, "sentinelServersConfig: {masterName: m, password: "+secret+", sentinelAddresses: 'redis://u:"+secret+"@h:1'}")
	type holder struct {
		pointer *Config
		copied  Config
	}
	var out bytes.Buffer
	for _, v := range []any{c, *c, []*Config{c}, holder{c, *c}} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
			fmt.Fprintf(&out, verb+"\n", v)
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", v)
	}
	if got := out.String(); strings.Contains(got, secret) || !strings.Contains(got, `"config":"sentinelServersConfig h:1 `) {
		t.Error(got)
	}
}

// FuzzParse checks that any file gives a Config or an error, the same each time, and
// that a password from the environment shows in neither.
func FuzzParse(f *testing.F) {
	f.Setenv("PW", secret)
	for name := range fixtures {
		f.Add(fixture(f, name))
	}
	f.Add("a: &a {password: '${PW}'}\nreplicatedServersConfig: {<<: *a, nodeAddresses: ['rediss://h:1'], " +
		"sslProtocols: [TLSv1.3], natMap: {'a:1': 'b:2'}}")
	f.Add("spring.profiles.active: a\np: ${PW}\n" + profile("a | b") + nested + indented(oneServer+"  password: ${p}"))
	f.Fuzz(func(t *testing.T, text string) {
		messages := func() string {
			c, err := Parse([]byte(text))
			if err != nil {
				return err.Error()
			}
			if c.Codec() == nil || c.LockOptions().Lease <= 0 || c.String() == "" {
				t.Errorf("an incomplete Config: %v", c)
			}
			return strings.Join(c.Warnings(), "\n")
		}
		got := messages()
		redistest.Equal(t, "a second reading", messages(), got)
		if strings.Contains(got, secret) && !strings.Contains(text, secret) {
			t.Errorf("the password shows: %s", got)
		}
	})
}
