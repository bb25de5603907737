// Package instance names this process to an operator.
package instance

import (
	"fmt"
	"os"
)

const maxBytes = 256

// Name checks the option Instance, and returns it or its default, host:pid.
func Name(given string) (string, error) {
	switch {
	case len(given) > maxBytes:
		return "", fmt.Errorf("option Instance has %d bytes, over the limit of %d", len(given), maxBytes)
	case given != "":
		return given, nil
	}
	host, _ := os.Hostname() // the pid alone is still of use
	return fmt.Sprintf("%s:%d", host, os.Getpid()), nil
}
