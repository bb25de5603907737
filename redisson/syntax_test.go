package redisson

import (
	"strings"
	"testing"
)

func TestSyntaxErrorsGiveTheirOwnLine(t *testing.T) {
	const object = "{\n  \"singleServerConfig\": {\n    \"address\": \"redis://h:1\",\n    \"password\": \"" + secret + "\",\n" +
		"    \"sslProtocols\": [\n      \"TLSv1.2\",\n      \"TLSv1.3\"\n    ],\n    \"timeout\": 5\n  }\n}\n"
	for _, c := range [][3]string{
		{`:1",`, `:1",,`, "line 3:"},
		{`:1",`, ":1\",\n\n,", "line 5:"},
		{`1.2",`, `1.2",,`, "line 6:"},
		{`],`, `], ,`, "line 8:"},
		{"{\n", "{,\n", "line 1:"},
		{secret + `",`, secret + `"`, "line 5:"},
		{secret + `",`, secret + `,`, "line 4: a string lacks"},
		{`1.2",`, `1.2"`, "line 7:"},
		{`],`, `},`, "line 8:"},
		{"  }\n}", "  }", "line 10:"},
		{"  }\n}", "  }\n}\n}", "line 12:"},
	} {
		text := strings.Replace(object, c[0], c[1], 1)
		for _, saved := range []string{
			text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "  ", "\t"), strings.ReplaceAll(text, "/", `\/`),
		} {
			t.Run(c[1], func(t *testing.T) { wantRefusal(t, saved, "not valid YAML or JSON: "+c[2]) })
		}
	}
	for _, c := range [][2]string{
		{`{"a": 1,, "b": 2}`, "line 1:"},
		{"# no longer JSON\n{\n\"a\": 1,,\n\"b\": 2}", "line 3:"},
		{"# no longer JSON\n{\n\"a\": 1,\n\"b\": \"c\"\n\"d\": 2,\n\"e\": 3}", "line 5:"},
		{"threads: 1\n" + oneServer + "  timeout: 1\n database: 1\nnettyThreads: 1\n", "line 5:"},
		{oneServer + "  a:\n    - b\n    - c\n    d: e\n  f: g\n", "line 6:"},
		{oneServer + "  a: [b,,\n    c]\n", "line 3:"},
		{oneServer + "  password: a\x01\n  timeout: 1\n", "line 3:"},
		{"# *a\n" + oneServer + "  password: *a\n", "line 4:"},
	} {
		wantRefusal(t, c[0], "not valid YAML or JSON: "+c[1])
	}
}
