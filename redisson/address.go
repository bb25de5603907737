package redisson

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

type credentials struct{ username, password string }

// overriddenBy returns c with each part replaced by other's, if other has that part.
func (c credentials) overriddenBy(other credentials) credentials {
	return credentials{cmp.Or(other.username, c.username), cmp.Or(other.password, c.password)}
}

// An address is one parsed server address.
type address struct {
	target    string // The target is host:port, or the path of a Unix socket.
	unix, tls bool
	hasPath   bool
	credentials
}

// parseAddress parses a Redisson address. It avoids url.Parse, whose errors quote the password, and
// which would take a / or # in a password for the end of the host.
func parseAddress(text string) (a address, err error) {
	scheme, rest, _ := strings.Cut(text, "://")
	switch strings.ToLower(scheme) {
	case "redis+uds", "valkey+uds":
		if rest == "" {
			return a, errors.New("lacks the path of the socket")
		}
		return address{target: rest, unix: true}, nil
	case "rediss", "valkeys":
		a.tls = true
	case "redis", "valkey":
	default:
		return a, errors.New("must start with redis://, rediss://, valkey://, valkeys:// or redis+uds://")
	}

	if strings.Contains(rest, "://") {
		return a, errors.New("holds more than one address; write each as an item of a list")
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		if a.credentials, err = parseUserInfo(rest[:at]); err != nil {
			return a, err
		}
		rest = rest[at+1:]
	}
	if strings.Contains(rest, "?") {
		return a, errors.New("cannot take ?options; use the file's keys")
	}
	rest, path, _ := strings.Cut(rest, "/")
	a.hasPath = path != ""
	a.target, err = parseHostPort(rest)
	return a, err
}

func parseUserInfo(text string) (credentials, error) {
	username, password, hasUser := strings.Cut(text, ":")
	if !hasUser {
		username, password = "", username
	}
	username, errUser := url.PathUnescape(username)
	password, errPassword := url.PathUnescape(password)
	if errUser != nil || errPassword != nil {
		return credentials{}, errors.New("has a stray % in its user or password; write it as %25")
	}
	return credentials{username, password}, nil
}

var hostName = regexp.MustCompile(`^[\w.-]{1,253}$`)

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || hostName.MatchString(text)
}

func parseHostPort(text string) (string, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil || !isHost(host) {
		return "", errors.New("must have a host and a port, as in host:6379 or [::1]:6379")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("must have a port from 1 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// address parses v as a server address.
func (v *value) address() address {
	a, err := parseAddress(v.required().trimmed())
	if err != nil {
		v.fail("%v", err)
	}
	if a.hasPath {
		v.warn("its path is ignored, as in Java; the database key selects a database")
	}
	return a
}

// nextAddress matches a comma that separates two addresses, but not a comma in a password.
var nextAddress = regexp.MustCompile(`,[\s"']*[\w+]+://`)

// addressList is like list, but splits an item that holds several addresses. Java pastes a
// variable's text into the file, so that text may contain a list's commas, quotes and brackets.
func (v *value) addressList() (items []*value) {
	for _, item := range v.list() {
		text, start := item.trimmed(), 0
		if text == "" && item.hasVariable {
			continue
		}
		for _, next := range append(nextAddress.FindAllStringIndex(text, -1), []int{len(text)}) {
			part := *item
			part.text = strings.Trim(text[start:next[0]], ",\"'[] \t\r\n")
			items = append(items, &part)
			start = next[0]
		}
	}
	return items
}
