// Package instance gives this process the name by which operators see it, for instance as the
// holder of a lock.
package instance

import (
	"fmt"
	"os"
)

const maxBytes = 256

// Name validates the value of the option Instance, and returns it. The default is host:pid.
func Name(given string) (string, error) {
	switch {
	case len(given) > maxBytes:
		return "", fmt.Errorf("option Instance has %d bytes, over the limit of %d", len(given), maxBytes)
	case given != "":
		return given, nil
	}
	host, _ := os.Hostname() // After an error, the pid alone is still useful.
	return fmt.Sprintf("%s:%d", host, os.Getpid()), nil
}
