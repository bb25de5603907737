package redisson

import (
	"strings"
	"testing"

	"github.com/corral/corral/internal/testenv/redistest"
)

func TestAVariableMayListAddresses(t *testing.T) {
	const want = "a.invalid:1 [::1]:2"
	for _, nodes := range []string{
		"redis://a.invalid:1,redis://[::1]:2",
		" redis://a.invalid:1 ,\n valkey://[::1]:2,\n",
		`"redis://a.invalid:1", "redis://[::1]:2"`,
		`'redis://a.invalid:1','redis://[::1]:2'`,
		`"redis://a.invalid:1,redis://[::1]:2"`,
		`["redis://a.invalid:1", "redis://[::1]:2"]`,
	} {
		t.Setenv("NODES", nodes)
		t.Setenv("EMPTY", "")
		for _, list := range []string{
			"[${NODES}]", `["${NODES}"]`, "${NODES}", "\n  - ${NODES}", "[${NODES}, ${EMPTY}]",
			"[${UNSET:-redis://a.invalid:1,'redis://[::1]:2'}]", `"${UNSET:redis://a.invalid:1,redis://[::1]:2}"`,
		} {
			for _, section := range []string{
				"clusterServersConfig:\n  nodeAddresses: ", "replicatedServersConfig:\n  nodeAddresses: ",
				"sentinelServersConfig:\n  masterName: m\n  sentinelAddresses: ",
			} {
				redistest.Equal(t, section+list+" of "+nodes, strings.Join(deploymentOf(t, section+list).options.Addrs, " "), want)
			}
			wantWarning(t, "masterSlaveServersConfig:\n  masterAddress: redis://h.invalid:1\n  slaveAddresses: "+list,
				"slaveAddresses: has no effect")
		}
	}
}

func TestAListInAVariableIsCheckedLikeAnyOther(t *testing.T) {
	const file = "clusterServersConfig:\n  nodeAddresses: [${NODES}]\n"
	for nodes, want := range map[string]string{
		"":                                    "is missing or empty",
		",":                                   "is missing or empty",
		"redis://a:1,rediss://b:2":            "mixes addresses with TLS and without",
		"redis://a:1,b:2":                     "must have a host and a port",
		"redis://a:1,http://" + secret:        "must start with redis://",
		"redis://a:1]\n  password: " + secret: "must have a host and a port",
	} {
		t.Setenv("NODES", nodes)
		wantRefusal(t, file, "line 2: clusterServersConfig.nodeAddresses: "+want)
	}

	const nodes = "redis://:x,'y@a:1,redis://:x,'y@b:2"
	t.Setenv("NODES", nodes)
	redistest.Equal(t, "a password with a comma", deploymentOf(t, file).options.Password, "x,'y")
	redistest.Equal(t, "elsewhere", deploymentOf(t, oneServer+"  password: ${NODES}").options.Password, nodes)
	wantRefusal(t, "singleServerConfig: {address: ${NODES}}", "more than one address")
}
