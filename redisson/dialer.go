package redisson

import (
	"context"
	"crypto/tls"
	"net"
)

// A dialer opens every connection of a client: to servers, Sentinels and nodes that
// it learns of later.
type dialer struct {
	net.Dialer
	unix    bool
	noDelay bool
	nat     natMap
	tls     *tls.Config // nil: no TLS
}

func (d *dialer) readTCP(s scope) {
	isOn := func(v *value) bool { return v.flag(true) }
	isOff := func(v *value) bool { return !v.flag(false) }
	isZero := func(v *value) bool { return v.number(0) == 0 }
	get := func(key string, isDefault func(*value) bool) *value {
		return firstChanged(s.mode.get(key), s.top.get(key), isDefault)
	}
	keepAlive := overriding(s.mode.get("tcpKeepAlive"), s.mode.get("keepAlive"))

	d.noDelay = get("tcpNoDelay", isOn).flag(true)
	d.KeepAliveConfig = net.KeepAliveConfig{
		Enable:   firstChanged(keepAlive, s.top.get("tcpKeepAlive"), isOff).flag(true),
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
	ctx, cancel := context.WithTimeout(ctx, d.Timeout) // for the handshake too
	defer cancel()
	addr = d.nat.translate(addr)
	conn, err := d.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetNoDelay(d.noDelay) // fails only on a broken connection, as its first use will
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
