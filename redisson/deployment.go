package redisson

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A mode is a type of deployment. Its value is the key of the section that describes the servers.
type mode string

const (
	masterSlave mode = "masterSlaveServersConfig"
	single      mode = "singleServerConfig"
	sentinel    mode = "sentinelServersConfig"
	cluster     mode = "clusterServersConfig"
	replicated  mode = "replicatedServersConfig"
)

// modes lists the modes in Redisson's order of preference.
var modes = []mode{masterSlave, single, sentinel, cluster, replicated}

// maxPoolSize limits a pool, because go-redis allocates all its slots up front.
const maxPoolSize = 100_000

// chooseMode returns the file's mode and its section. If there is none, it reports an error.
func chooseMode(top *value) (chosen mode, section *value) {
	top.mapping()
	for _, m := range modes {
		switch v := top.get(string(m)); {
		case !v.isSet():
		case section == nil:
			chosen, section = m, v.mapping()
			section.get("class") // Redisson's toJSON writes this key, so it is not unknown.
		default:
			v.warn("is ignored, as in Java, since the file also has %s", chosen)
		}
	}
	if section != nil {
		return chosen, section
	}
	for _, m := range modes {
		if v := top.fields[string(m)]; v != nil {
			v.fail("is empty; indent its keys under it")
		}
	}
	top.fail("no mode: the top level needs one of %s, %s, %s, %s and %s", single, cluster, sentinel, masterSlave, replicated)
	return "", nil
}

// A deployment holds everything that is needed to build a go-redis client.
type deployment struct {
	mode         mode
	options      redis.UniversalOptions
	dialer       dialer
	scanInterval time.Duration // Only cluster and replicated mode have a scanInterval.
}

func readDeployment(m mode, s scope) *deployment {
	d := &deployment{mode: m, options: redis.UniversalOptions{
		ContextTimeoutEnabled: true,
		DB:                    s.mode.get("database").number(0),
		ClientName:            readClientName(s.mode.get("clientName")),
		Protocol:              2,
	}}
	if s.top.get("protocol").oneOf("RESP2", "RESP3") == "RESP3" {
		d.options.Protocol = 3
	}
	d.readTimings(s.mode)
	d.readPool(s.mode)
	servers := d.readAddresses(s.mode)
	d.readCredentials(s, servers.credentials)
	d.readTopology(s.mode)

	d.dialer.readTCP(s)
	d.dialer.Timeout = d.options.DialTimeout
	d.dialer.unix = servers.unix
	d.dialer.tls = readTLS(s, servers.tls)
	return d
}

func readClientName(v *value) string {
	name := v.trimmed()
	if strings.ContainsFunc(name, func(r rune) bool { return r < '!' || r > '~' }) {
		v.fail("must be ASCII with no spaces, or Redis refuses every connection")
	}
	return name
}

func (d *deployment) readTimings(section *value) {
	// To go-redis, 0 means its default, and -1 means none.
	const none = -1
	o := &d.options
	o.DialTimeout = section.get("connectTimeout").timeout(10 * time.Second)
	o.ReadTimeout = section.get("timeout").timeout(3 * time.Second)
	o.WriteTimeout = o.ReadTimeout
	o.ConnMaxIdleTime = section.get("idleConnectionTimeout").timeout(10 * time.Second)
	o.MaxRetries = cmp.Or(section.get("retryAttempts").number(4), none)

	shortest, longest := time.Second, 2*time.Second
	if v := overriding(section.get("retryDelay"), section.get("retryInterval")); v.key == "retryDelay" {
		shortest, longest = v.delay(shortest, longest)
	} else if v.isSet() {
		shortest = v.millis(shortest)
		longest = shortest
	}
	o.MinRetryBackoff = cmp.Or(shortest, none)
	o.MaxRetryBackoff = cmp.Or(longest, none)
	o.DialerRetryTimeout, _ = section.get("reconnectionDelay").delay(100*time.Millisecond, 0)
}

// delay returns the shortest and longest delay of the strategy that v names. If v is unset or names
// an unknown strategy, it returns its arguments.
func (v *value) delay(shortest, longest time.Duration) (_, _ time.Duration) {
	if !v.isSet() {
		return shortest, longest
	}
	// A missing field gets Redisson's default. The files that its toYAML writes have no fields.
	const defaultShortest, defaultLongest = 100 * time.Millisecond, time.Second
	switch v.class() {
	case "ConstantDelay":
		shortest = v.get("delay").duration(defaultShortest)
		longest = shortest
	case "EqualJitterDelay", "FullJitterDelay":
		shortest = v.get("baseDelay").duration(defaultShortest)
		longest = v.get("maxDelay").duration(defaultLongest)
	case "DecorrelatedJitterDelay": // Redisson's loader calls its minDelay field baseDelay.
		shortest = overriding(v.get("baseDelay"), v.get("minDelay")).duration(defaultShortest)
		longest = v.get("maxDelay").duration(defaultLongest)
	default:
		v.warn("has no effect in Go, which has no such strategy")
		return shortest, longest
	}
	if v.tag != "" && (v.text != "" || len(v.items) > 0) {
		v.mapping()
	}
	v.warnOfUnreadKeys(nil)
	return min(shortest, longest), longest
}

func (d *deployment) readPool(section *value) {
	sizeKey := "masterConnectionPoolSize"
	idleKey := "masterConnectionMinimumIdleSize"
	if d.mode == single {
		sizeKey = "connectionPoolSize"
		idleKey = "connectionMinimumIdleSize"
	}
	size, o := section.get(sizeKey), &d.options
	o.PoolSize = size.number(64)
	o.MinIdleConns = section.get(idleKey).number(0)
	switch {
	case o.PoolSize > maxPoolSize:
		size.fail("is above the limit of %d", maxPoolSize)
	case o.PoolSize == 0:
		size.fail("must be at least 1")
	case o.PoolSize < o.MinIdleConns:
		size.fail("is %d, which is less than %s, %d", o.PoolSize, idleKey, o.MinIdleConns)
	}
}

var addressKeys = map[mode]string{
	single: "address", masterSlave: "masterAddress", sentinel: "sentinelAddresses",
	cluster: "nodeAddresses", replicated: "nodeAddresses",
}

// readAddresses adds the servers to d, and returns the settings that they have in common. They must
// agree, because a client has one type of connection and one set of credentials.
func (d *deployment) readAddresses(section *value) (common address) {
	v := section.get(addressKeys[d.mode])
	takesOne := d.mode == single || d.mode == masterSlave
	items := v.list()
	if !takesOne {
		items = v.addressList()
	}
	if len(items) == 0 {
		v.fail("is missing or empty")
	}
	for i, item := range items {
		a := item.address()
		switch {
		case a.unix && d.mode != single:
			item.fail("a Unix socket needs %s", single)
		case i == 0:
			common = a
		case takesOne:
			item.fail("takes one address")
		case a.tls != common.tls:
			item.fail("mixes addresses with TLS and without")
		case common.credentials == credentials{}:
			common.credentials = a.credentials
		case a.credentials != credentials{} && a.credentials != common.credentials:
			item.fail("has addresses with different users or passwords")
		}
		d.options.Addrs = append(d.options.Addrs, a.target)
	}
	return common
}

func (d *deployment) readCredentials(s scope, inAddress credentials) {
	o := &d.options
	login := credentials{s.get("username").verbatim(), s.get("password").verbatim()}
	if d.mode == sentinel { // The addresses are the Sentinels', and so are the credentials in them.
		own := credentials{s.mode.get("sentinelUsername").verbatim(), s.mode.get("sentinelPassword").verbatim()}
		own = own.overriddenBy(inAddress)
		o.SentinelUsername = own.username
		o.SentinelPassword = own.password
	} else {
		login = login.overriddenBy(inAddress)
	}
	o.Username = login.username
	o.Password = login.password
	// A user without a password must still log in. Otherwise the connection would belong to the
	// default user, who may have more rights.
	o.AuthEmptyPassword = login.username != "" && login.username != "default" && login.password == ""
}

// readTopology reads the keys that only deployments of several servers have.
func (d *deployment) readTopology(section *value) {
	switch d.mode {
	case single:
		return
	case masterSlave:
		if replicas := section.get("slaveAddresses"); replicas.isSet() {
			for _, item := range replicas.addressList() {
				item.address()
			}
			replicas.warn("has no effect in Go: every command goes to the primary")
		}
	case sentinel:
		d.options.MasterName = section.get("masterName").required().trimmed()
		if d.options.MasterName == "" {
			section.get("masterName").fail("is blank")
		}
	case replicated:
		d.scanInterval = section.get("scanInterval").timeout(time.Second)
	case cluster:
		d.scanInterval = section.get("scanInterval").timeout(5 * time.Second)
		if d.options.DB != 0 {
			section.get("database").fail("must be 0 in a cluster: go-redis selects no other, so Go and Java would not share locks")
		}
	}
	d.dialer.nat = readNAT(section)

	v := section.get("readMode")
	readMode := v.oneOf("SLAVE", "MASTER", "MASTER_SLAVE")
	if d.mode == cluster {
		d.options.ReadOnly = readMode != "MASTER"
		d.options.RouteRandomly = readMode == "MASTER_SLAVE"
	} else if v.isSet() && readMode != "MASTER" {
		// Under Sentinel, go-redis's ReadOnly would send the writes to a replica too.
		v.warn("has no effect in Go outside a cluster: every command goes to the primary")
	}
}

func (d *deployment) summary() string {
	text := fmt.Sprintf("%s %s database=%d tls=%t", d.mode, strings.Join(d.options.Addrs, ","), d.options.DB, d.dialer.tls != nil)
	if d.mode == sentinel {
		text += " masterName=" + keyName.FindString(d.options.MasterName)
	}
	return text
}
