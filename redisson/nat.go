package redisson

import (
	"cmp"
	"errors"
	"net"
)

// A natMap turns the addresses that servers announce into those that reach them.
// Its keys and values are either all host:port or all hosts.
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
	defer v.warnOfRest(nil)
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

func (v *value) natMap(parse func(string) (string, error)) natMap {
	m := make(natMap)
	for _, field := range v.mapping().fieldsInOrder() {
		from, errFrom := parse(field.key)
		to, errTo := parse(field.word())
		if err := cmp.Or(errFrom, errTo); err != nil {
			v.child("", field.line).fail("each side %v", err)
		}
		m[from] = to
	}
	return m
}
