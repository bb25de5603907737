package redisson

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

// nested ends on line 4, so that its configuration starts on line 5.
const nested = "spring:\n  redis:\n    redisson:\n      config: |\n"

func indented(text string) string {
	return "        " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n        ") + "\n"
}

// inline is one line that configures host.
func inline(host string) string {
	return springConfig + `: "singleServerConfig: {address: 'redis://` + host + `:1'}"` + "\n"
}

func profile(expression string) string {
	return "---\nspring.config.activate.on-profile: " + expression + "\n"
}

func TestSpringFilesAsPeopleWriteThem(t *testing.T) {
	const others = "server:\n  port: ${UNSET}\ncron: ${UNSET:*/5 * * * *}\nversion: @project.version@\nlist:\n  - a: b\n"
	for name, want := range fixtures {
		text := fixture(t, name)
		block := indented(text)
		for form, file := range map[string]string{
			"nested":      nested + block,
			"dotted":      springConfig + ": |-\n" + block,
			"mixed":       "spring:\n  application.name: a\n  redis.redisson:\n    config: |+ # a comment\n" + block,
			"under data":  "spring.data:\n  redis:\n    host: other\n    redisson.config: |\n" + block,
			"other keys":  others + nested + block + "    password: ${UNSET}\n  jpa: {show-sql: true}\n",
			"CRLF":        strings.ReplaceAll(nested+block, "\n", "\r\n"),
			"GBK comment": nested + indented("# \xbc\xaf ${UNSET}") + block,
			"a string":    springConfig + ": " + strconv.Quote(text),
			"JSON":        `{"spring": {"redis": {"redisson": {"config": ` + strconv.Quote(text) + "}}}}",
			"documents":   others + "---\n" + inline("earlier") + "---\n" + nested + block + profile("dev") + others,
			"merged":      "shared: &s\n  config: |\n" + block + "spring.redis.redisson:\n  <<: *s\n",
			"beside file": nested + block + "      file: classpath:redisson.yml\n",
			"a variable":  springConfig + ": ${WHOLE}",
		} {
			t.Run(name+"/"+form, func(t *testing.T) {
				t.Setenv("WHOLE", text)
				redistest.Equal(t, "settings", settings(t, file), want)
			})
		}
	}
	redistest.Equal(t, "warnings", len(mustParse(t, others+nested+indented(oneServer)).Warnings()), 0)
	wantWarning(t, oneServer+inline("other"), springConfig+": is unknown")
}

func TestSpringProfiles(t *testing.T) {
	file := inline("base") + profile("dev") + inline("dev") + "---\nspring:\n  profiles: prod, live\n" + inline("prod") +
		profile("prod & (eu-1 | eu-2) & !canary") + inline("eu") + profile("[qa, test]") + inline("qa")
	for _, c := range [][3]string{ // Each case is the environment, the first lines and the host.
		{"dev", "", "dev"},
		{"default", "", "base"},
		{"live", "", "prod"},
		{"test", "", "qa"},
		{"prod,dev", "", "prod"},
		{"prod, eu-2", "", "eu"},
		{"prod,eu-2,canary", "", "prod"},
		{"dev", "spring.profiles.active: prod\n", "dev"},
		{"", "spring:\n  profiles:\n    active: prod\n", "prod"},
		{"", "spring.profiles.active: ${UNSET:dev}\n", "dev"},
		{"", "spring.profiles.default: dev\n", "dev"},
		{"", "spring.profiles: {active: [prod], include: eu-1}\n", "eu"},
		{"", "spring.profiles: {active: all, group: {all: [all, qa]}}\n", "qa"},
	} {
		t.Run(c[0]+c[1], func(t *testing.T) {
			if c[0] != "" {
				t.Setenv("SPRING_PROFILES_ACTIVE", c[0])
			}
			redistest.Equal(t, "address", deploymentOf(t, c[1]+file).options.Addrs[0], c[2]+":1")
		})
	}
	for _, first := range []string{"", "spring.profiles.active: @env@\n", "spring.profiles.active: ${UNSET}\n"} {
		wantRefusal(t, first+file, "it is ambiguous which applies; set SPRING_PROFILES_ACTIVE")
	}
	wantRefusal(t, inline("${app.host}")+"app.host: a\n"+profile("dev")+"app.host: b\n", "line 5: app.host: depends on a profile")
	wantRefusal(t, "spring.profiles.active: prod\n"+profile("dev")+inline("dev"), "for the active profiles")
	wantRefusal(t, "spring.profiles.active: a\n"+profile("a &")+inline("dev"), "line 3: spring.config.activate.on-profile: must be names")
	wantWarning(t, profile("dev")+inline("dev"), "line 3: "+springConfig+": is read as the file's only one")
	wantWarning(t, "spring.profiles.active: prod\n"+inline("base"), "application-<profile>.yml is not read")

	cloud := inline("base") + "---\nspring.config.activate.on-cloud-platform: kubernetes\n" + inline("pod")
	wantRefusal(t, cloud, "ambiguous")
	for platform, want := range map[string]string{"KUBERNETES": "pod:1", "none": "base:1"} {
		t.Setenv("SPRING_MAIN_CLOUD_PLATFORM", platform)
		redistest.Equal(t, platform, deploymentOf(t, cloud).options.Addrs[0], want)
	}
}

func TestSpringPlaceholders(t *testing.T) {
	t.Setenv("SET", "given")
	t.Setenv("APP_FROMENV", "loose")
	file := func(password string) string {
		return nested + indented(oneServer+"  password: "+password) + "    password: '007 #: x'\n" +
			"app:\n  from-env: file\n  camelCase: camel\n  chain: ${app.camel-case}-${UNSET:d}-${SET}\n  empty:\n" +
			"  loop: ${app.loop}\n  unset: ${UNSET}\n  part: a${" + secret + "}\n  maven: @" + secret + "@\nown-name: ${OWN_NAME:own}\n"
	}
	for password, want := range map[string]string{
		"${SET:other}":             "given",
		"${UNSET:a:b}":             "a:b",
		"${UNSET:}":                "",
		"${spring.redis.password}": "007 #: x",
		"${app.from-env}":          "loose",
		"${app.camelCase:other}":   "camel",
		"${UNSET:${app.chain}}":    "camel-d-given",
		"${app.empty:other}":       "",
		"${own-name}":              "own",
		"a # ${app.loop} ${UNSET}": "a",
	} {
		redistest.Equal(t, password, deploymentOf(t, file(password)).options.Password, want)
	}
	for password, want := range map[string]string{
		"${UNSET}":           "the variable UNSET is not set",
		"${app.loop}":        "line 14: app.loop: refers to itself",
		"${app.unset:other}": "line 15: app.unset: the variable UNSET is not set",
		"${app.part}":        "line 16: app.part: has a ${...}",
		"${app.maven}":       "line 17: app.maven: is a Maven",
	} {
		wantRefusal(t, file(password), "line 7: singleServerConfig.password: "+want)
	}
	wantWarning(t, file("${UNSET:-"+secret+"}"), "line 7: Spring keeps the dash")
}

func TestSpringMessages(t *testing.T) {
	folded := strings.Replace(nested, "|", ">", 1)
	for _, c := range [][2]string{
		{nested + "\n" + indented(oneServer+"\n  # a comment\n  timeout: "+secret), "line 10: singleServerConfig.timeout: must be"},
		{nested + indented(oneServer+"  password: *"+secret), "line 7: an alias has no anchor"},
		{nested + indented(oneServer+"  password: @"+secret+"@"), "line 7 has a Maven"},
		{nested + indented(oneServer+"  nameMapper: !<com.example.Own> {}"), "line 7: singleServerConfig.nameMapper: is Java code"},
		{nested + indented("{\n  \"a\": 1,,\n  \"b\": 2\n}"), "JSON: line 6:"},
		{nested + indented("threads: 1"), "line 5: no mode"},
		{folded + indented("{\n\"singleServerConfig\": {\n  \"address\": 1\n}}"), "line 7: singleServerConfig.address"},
		{"a: b\n" + inline("no host"), "line 2: singleServerConfig.address"},
		{nested + indented(oneServer) + "    password: *" + secret, "line 7: an alias has no anchor"},
		{"spring:\n  redis:\n    redisson:\n      file: classpath:r.yml", "line 4: spring.redis.redisson.file: names another file"},
		{"spring.data.redis.redisson.file: r.yml", "spring.data.redis.redisson.file: names another file"},
		{springConfig + ": classpath:redisson.yml", "names another file"},
		{springConfig + ": ${UNSET}", "line 1: " + springConfig + ": the variable UNSET"},
		{strings.Replace(nested, " |", "", 1) + indented(oneServer), "line 6: " + springConfig + ": must be text"},
		{"spring.redis: {host: h, password: " + secret + "}", "this Spring file has no " + springConfig},
		{"spring: &a {b: *a}", "alias of itself"},
	} {
		t.Run(c[1], func(t *testing.T) { wantRefusal(t, c[0], c[1]) })
	}
	for _, c := range [][2]string{
		{nested + indented(oneServer+"threads: 1"), "line 7: threads: has no effect"},
		{inline("h") + "spring.redis.redisson.file: r.yml", "line 2: spring.redis.redisson.file: is ignored"},
		{strings.Replace(inline("h"), "spring.", "spring.data.", 1), "Redisson's starter reads only"},
		{inline("h") + "spring.config.import: more.yml", "line 2: spring.config.import: is not followed"},
	} {
		wantWarning(t, c[0], c[1])
	}
}

func TestSpringLimits(t *testing.T) {
	aliases := inline("h") + "a0: &a0 {k: v}\n"
	variables := inline("${a40}") + "a0: text\n"
	for i := 1; i <= 40; i++ {
		variables += fmt.Sprintf("a%d: ${a%d}${a%[2]d}\n", i, i-1)
	}
	for i := 1; i < 12; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d {<<: [%s]}\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	wantRefusal(t, aliases, "limit of 4 MiB")
	wantRefusal(t, variables, "limit of 4 MiB")
}
