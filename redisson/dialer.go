package redisson

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
)

// A dialer opens every connection of a client: to servers, to Sentinels, and to the nodes that the
// client discovers later.
type dialer struct {
	net.Dialer
	unix    bool
	noDelay bool
	nat     natMap
	tls     *tls.Config // tls is nil if TLS is off.
}

func (d *dialer) readTCP(s scope) {
	isOn := func(v *value) bool { return v.flag(true) }
	isOff := func(v *value) bool { return !v.flag(false) }
	isZero := func(v *value) bool { return v.number(0) == 0 }
	get := func(key string, isDefault func(*value) bool) *value {
		return firstNonDefault(s.mode.get(key), s.top.get(key), isDefault)
	}
	keepAlive := overriding(s.mode.get("tcpKeepAlive"), s.mode.get("keepAlive"))

	d.noDelay = get("tcpNoDelay", isOn).flag(true)
	d.KeepAliveConfig = net.KeepAliveConfig{
		Enable:   firstNonDefault(keepAlive, s.top.get("tcpKeepAlive"), isOff).flag(true),
		Idle:     get("tcpKeepAliveIdle", isZero).seconds(),
		Interval: get("tcpKeepAliveInterval", isZero).seconds(),
		Count:    get("tcpKeepAliveCount", isZero).number(0),
	}
	if !d.KeepAliveConfig.Enable {
		d.KeepAlive = -1
	}
}

func (d *dialer) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	if d.unix {
		return d.DialContext(ctx, "unix", addr)
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout) // The timeout also covers the TLS handshake.
	defer cancel()
	addr = d.nat.translate(addr)
	conn, err := d.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetNoDelay(d.noDelay) // If this fails, so will the first use of the connection.
	}
	if d.tls == nil {
		return conn, nil
	}

	config := d.tls.Clone()
	config.ServerName, _, _ = net.SplitHostPort(addr)
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

// A natMap translates the addresses that servers announce into addresses that the client can reach.
// Its keys and values are either all host:port or all plain hosts.
type natMap map[string]string

func (m natMap) translate(addr string) string {
	if to, ok := m[addr]; ok {
		return to
	}
	if host, port, err := net.SplitHostPort(addr); err == nil && m[host] != "" {
		return net.JoinHostPort(m[host], port)
	}
	return addr
}

func (v *value) isAddressMap() bool {
	return v.key == "natMap" || v.key == "hostsPortMap" || v.key == "hostsMap"
}

func readNAT(section *value) natMap {
	v := overriding(section.get("natMapper"), section.get("natMap"))
	if v.key == "natMap" {
		return v.natMap(parseHostPort)
	}
	defer v.warnOfUnreadKeys(nil)
	switch v.class() {
	case "HostPortNatMapper":
		return v.get("hostsPortMap").required().natMap(parseHostPort)
	case "HostNatMapper":
		return v.get("hostsMap").required().natMap(parseHost)
	case "DefaultNatMapper":
	default:
		v.fail("is Java code, which Go cannot run. Use natMap, HostPortNatMapper or HostNatMapper")
	}
	return nil
}

func parseHost(text string) (string, error) {
	if !isHost(text) {
		return "", errors.New("must be a host, with no port")
	}
	return text, nil
}

// natMap reads v as a mapping whose keys and values must all be accepted by parse.
func (v *value) natMap(parse func(string) (string, error)) natMap {
	m := make(natMap)
	byLine := func(a, b *value) int { return cmp.Or(a.line-b.line, cmp.Compare(a.key, b.key)) }
	for _, field := range slices.SortedFunc(maps.Values(v.mapping().fields), byLine) {
		from, errFrom := parse(field.key)
		to, errTo := parse(field.trimmed())
		if err := cmp.Or(errFrom, errTo); err != nil {
			v.child("", field.line).fail("each side %v", err)
		}
		m[from] = to
	}
	return m
}
